#import "../facts.typ": *
#given(("3b", "4a", "4b", "15g").all(key => facts.answers.at(key).verdict == "supported"))
Reinforcement learning in the 4-bit format NVFP4 is reported to collapse, and two published recipes disagree on the cure. One quantizes sampler and trainer alike, with three fixes. The other, QUADS, keeps the trainer's activations in BF16.
We emulate the format bit for bit, train two mixtures of experts of under 2M parameters, and probe two pretrained models.
With a sound learning rate, short responses and at most mild outliers, four bits train about as good a model as BF16, and cost a little accuracy when it is served. Of the three fixes, keeping shared experts and the last layers in BF16 narrows the gap
between sampler and trainer most. Four-over-six scaling narrows it slightly on one small model. A dequantized backward pass has no clear effect on training.
At a learning rate so high that BF16 itself falls from #num(arm("collapse", "bf16").eval_before) to #num(arm("collapse", "bf16").eval_bf16), a sampler that is in four bits throughout takes the model down to #num(arm("collapse", "sampler-alone").eval_bf16).
It collapses in #fallen("collapse", "sampler-alone") seeds and BF16 in #fallen("collapse", "bf16"), at a rate that we chose to tell them apart. Score centering, in place of importance weights, wins part of that back.
With responses of 256 tokens and injected outliers, a 4-bit sampler slows learning at a sound rate too, and both recipes win most of the loss back.
Quantizing both sides alike leaves no gap if they compute the same bits, but it amplifies any disagreement. On a pretrained #num(probe("granite").parameters / 1e9)B model, flipped last bits give BF16
a log-probability gap of #num(drifted("bf16")), QUADS #num(drifted("quads")), and the symmetric recipe #num(drifted("nvfp4-full")). Our models are far too small to say whether a 30B run collapses.
