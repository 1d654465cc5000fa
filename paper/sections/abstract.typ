#import "../facts.typ": *
#given(("3b", "4a", "4b", "26a", "26c", "26e", "26f", "26j", "26k").all(key => facts.answers.at(key).verdict == "supported"))
#given(("bf16", "quads").all(name => arm("head-to-head", name).collapsed == 0))
#let numbers(line) = line.text.matches(regex("[0-9.]+")).map(it => float(it.text))
#given(("margins", "margins-experts").all(name => margins(name).pairs().all(((arm, line)) => (
  arm in ("No importance weights", "QeRL") or numbers(line).all(x => calc.abs(x - 1) < 1 / 3)
))))
#let ends(name) = num(arm("head-to-head", name).eval_bf16)
Reinforcement learning in the 4-bit format NVFP4 is reported to collapse, and the published cures disagree. One quantizes the sampler and the trainer alike, with three fixes. Another, QUADS, keeps the trainer's activations in BF16 and corrects the sampler's.
We emulate the format bit for bit, train two mixtures of experts of under 2M parameters and a pretrained model of 135M, and probe one of #num(probe("granite").parameters / 1e9)B.
With only the experts in four bits, short responses and no large outliers, the small models learn about as well as in BF16, and lose a little when served. Two of the three fixes bring sampler and trainer closer, and none is shown to add stability there.
Then we quantize attention and the KV cache too, and train for 150 steps at seven times the best learning rate. Accuracy falls from #num(arm("head-to-head", "bf16").eval_before) to #ends("bf16") in BF16, and to #ends("sampler-alone") under a 4-bit sampler, where it halves in #fallen("head-to-head", "sampler-alone") seeds.
It halves in none under BF16 or QUADS, and in #arm("head-to-head", "full").collapsed under the other recipe. QUADS's correction helps with or without its asymmetry.
But the effect is narrow: with the usual importance weights, each recipe with 4-bit activations collapses at a learning rate within a third of BF16's, and stale weights make BF16 collapse too.
Quantizing both sides alike removes their disagreement if they compute the same bits, but amplifies any difference in the last bit. Our models are far too small to say whether a 30B run collapses.
