#import "../facts.typ": *
#given-all("supported", "3b", "4a", "4b", "26a", "26c", "26e", "26f", "26j", "26k")
#given(arm("head-to-head", "bf16").collapsed == 0)
#given(("margins", "margins-experts").all(name => margins(name).pairs().all(((arm, line)) => arm in ("BF16", "No importance weights") or line.low > 2 / 3)))
#let lost = ("sampler-alone", "nvfp4-full", "quads", "centering").map(name => arm("real-weights", "bf16").eval_rollout - arm("real-weights", name).eval_rollout)
#let ends(name) = num(arm("head-to-head", name).eval_bf16)
Reinforcement learning in the 4-bit format NVFP4 is reported to collapse, and the published cures disagree. One quantizes the sampler and the trainer alike, with three fixes. Another, QUADS, keeps the trainer's activations in BF16 and corrects the sampler's.
We emulate the format bit for bit, train two mixtures of experts of under 2M parameters and a pretrained model of 135M, and probe one of #num(probe("granite").parameters / 1e9)B.
With only the experts in four bits, short responses and no large outliers, the two mixtures learn about as well as in BF16, and lose a little when served. Served so, the 135M model loses #fixed(calc.min(..lost), 2) to #fixed(calc.max(..lost), 2) of its accuracy of #num(arm("real-weights", "bf16").eval_rollout).
Two of the three fixes bring sampler and trainer closer, and none is shown to add stability with only the experts quantized.
Then we quantize attention and the KV cache too, and train one mixture for 150 steps at seven times the best learning rate. Evaluated in BF16, its accuracy falls from #num(arm("head-to-head", "bf16").eval_before) to #ends("bf16") under BF16 training, #ends("quads") under QUADS, #ends("full") under the three fixes, and #ends("sampler-alone") with the sampler alone in four bits.
That last arm collapses, to half its accuracy, in #fallen("head-to-head", "sampler-alone") seeds, and BF16 in none. QUADS's correction helps whether or not the trainer's activations are quantized.
But over so few steps the effect is narrow: with Adam and the usual importance weights, each recipe tolerates at least two thirds of BF16's learning rate. A stale sampler makes BF16 collapse too.
Quantizing both sides alike removes their disagreement if they compute the same bits, but amplifies any difference in the last bit. Our models are far too small to say whether a 30B run collapses.
