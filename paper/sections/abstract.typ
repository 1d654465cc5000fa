#import "../facts.typ": *
#given(("3b", "4a", "4b", "15m", "15n", "15o").all(key => facts.answers.at(key).verdict == "supported"))
Reinforcement learning in the 4-bit format NVFP4 is reported to collapse, and the published recipes disagree on the cure. One quantizes sampler and trainer alike, with three fixes. Another, QUADS, keeps the trainer's activations in BF16 and adds a residual.
We emulate the format bit for bit, train two mixtures of experts of under 2M parameters and a pretrained model of 135M, and probe one of #num(probe("granite").parameters / 1e9)B.
With only the experts in four bits and short responses, the small models train about as well as in BF16, and collapse at no clearly lower learning rate. Two of the three fixes narrow the gap
between sampler and trainer, and none is shown to add stability. With attention and the KV cache in four bits too, and a learning rate just below BF16's limit, a 4-bit sampler collapses in #fallen("collapse-fresh", "sampler-alone") seeds.
BF16, QUADS and score centering lose accuracy there, but collapse in none. With no importance weights, that sampler's limit is #margin("margins", "No importance weights", "lower") times BF16's. Our runs cannot rank the better cures, and a cure need not narrow the gap.
Quantizing both sides alike leaves no gap if they compute the same bits, but it amplifies any disagreement. Our models are far too small to say whether a 30B run collapses.
