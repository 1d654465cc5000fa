#import "../facts.typ": *
#let gap(name) = num(mean(named(probe("granite").recipes, name).drifted.gap))
#given(("4a", "4b").all(key => facts.answers.at(key).verdict == "supported"))
Reinforcement learning in the 4-bit format NVFP4 is reported to collapse, and the published cures disagree. We emulate the format bit for bit, train mixtures of experts of under 2M parameters, and probe two pretrained models.
Near the limit of the learning rate, a 4-bit sampler beside a BF16 trainer collapses in #fallen("collapse", "sampler-alone") seeds. BF16 collapses in #fallen("collapse", "bf16"), and the same sampler with score centering in
#fallen("collapse", "centering"). At a sound rate, with short responses and injected outliers, the cost of four bits lies in serving, with no clear harm to the weights. Of five ablations there, only keeping shared experts and the last layers in BF16 has an effect that we can measure. The backward pass,
the optimizer, four-over-six scaling and MXFP8's backward pass show none. With responses of 256 tokens, the sampler alone changes pass\@1 by #effect("15b", "supported"), and both published recipes win most of that back.
Which of them keeps the trainer nearer to the sampler depends on the engines. Quantizing both sides alike leaves no gap if they compute the same bits. But on a pretrained #num(probe("granite").parameters / 1e9)B model, a last-bit disagreement that gives BF16
a log-probability gap of #gap("bf16") gives that recipe one of #gap("nvfp4-full"), and QUADS #gap("quads"). Our models are far too small to say whether a 30B run collapses.
