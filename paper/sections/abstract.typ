#import "../facts.typ": *
#given(("3b", "4a", "4b", "15n", "15o", "15p").all(key => facts.answers.at(key).verdict == "supported"))
#let ends(name) = num(arm("collapse-fresh", name).eval_bf16)
Reinforcement learning in the 4-bit format NVFP4 is reported to collapse, and the published cures disagree. One quantizes the sampler and the trainer alike, with three fixes. Another, QUADS, keeps the trainer's activations in BF16 and corrects the sampler's.
We emulate the format bit for bit, train two mixtures of experts of under 2M parameters and a pretrained model of 135M, and probe one of #num(probe("granite").parameters / 1e9)B.
With only the experts in four bits, short responses and no large outliers, the small models learn about as well as in BF16, and lose a little when served. Two of the three fixes bring sampler and trainer closer, and none is shown to add stability.
Then we quantize attention and the KV cache too, and train for 150 steps at seven times the best learning rate. Accuracy falls from #num(arm("collapse-fresh", "bf16").eval_before) to #ends("bf16") in BF16, and to #ends("sampler-alone") under a 4-bit sampler, where it halves in #fallen("collapse-fresh", "sampler-alone") seeds.
It halves in none under BF16, QUADS, or a correction of the gradient called score centering. We search for the learning rate at which each of #(margins("margins").len() - 1) recipes collapses, but cannot rank the better ones.
Quantizing both sides alike removes their disagreement if they compute the same bits, but amplifies any difference in the last bit. Our models are far too small to say whether a 30B run collapses.
