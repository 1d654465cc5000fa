#import "../facts.typ": *
#given(("3b", "4a", "4b", "15g").all(key => facts.answers.at(key).verdict == "supported"))
Reinforcement learning in the 4-bit format NVFP4 is reported to collapse, and the published cures disagree. We emulate the format bit for bit, train mixtures of experts of under 2M parameters, and probe two pretrained models.
At a sound learning rate and with short responses, the cost of four bits lies in serving, with no clear harm to the weights. Keeping shared experts and the last layers in BF16 lowers that cost, and four-over-six scaling lowers it slightly on one of two models.
A dequantized backward pass has no clear effect, under Adam or SGD or in MXFP8.
At a learning rate near BF16's limit, chosen to tell the two apart, a 4-bit sampler beside a BF16 trainer collapses in #fallen("collapse", "sampler-alone") seeds and BF16 in #fallen("collapse", "bf16"). Score centering wins back part of the damage.
With responses of 256 tokens and injected outliers, a 4-bit sampler harms the weights at a sound rate too, and both published recipes win most of the loss back.
Which recipe keeps the trainer nearer to the sampler depends on the engines and the model. Quantizing both sides alike leaves no gap if they compute the same bits. But on a pretrained #num(probe("granite").parameters / 1e9)B model, an injected last-bit disagreement that gives BF16
a log-probability gap of #num(drifted("bf16")) gives the published symmetric recipe, with its fixes, one of #num(drifted("nvfp4-full")), and the asymmetric QUADS #num(drifted("quads")). Our models are far too small to say whether a 30B run collapses.
