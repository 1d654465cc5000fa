#import "../facts.typ": *
#import "../layout.typ": *

= The five ablations <ablations>

#given(facts.diverged == 0)
#let five = ("backward", "optimizer", "four-over-six", "shared-experts", "mxfp8")
#given((five + five.map(name => "gpu/" + name)).all(name => facts.experiments.at(name).arms.values().all(it => it.collapsed == 0)))
The ablations of @bitter, which we call the source, are the backward pass, SGD or Adam, four-over-six, the layers left in BF16, and MXFP8.
At a learning rate that suits BF16, each of their arms learns and none collapses, on either testbed. This section is about the deep one, unless it names another model. There BF16 raises pass\@1 from
#num(arm("backward", "bf16").eval_before) to #num(arm("backward", "bf16").eval_bf16), and @backward shows the training reward. Even symmetric W4A4 with no fix trains about as good a model: evaluated in BF16, it differs by
#contrast("backward", "naive", "bf16", "eval_bf16", "unclear"). Serving it in four bits makes the difference #contrast("backward", "naive", "bf16", "eval_rollout", "lower").
So at this rate a fix has little to win but that cost, and the gap (@five).

#figure(
  ruled(
    ([Choice], [The ratio that we take], [Deep testbed], [Shallow testbed]),
    align: left,
    ([Backward pass], [peak gradient norm, dequantized over naive], effect("1e", "inconclusive"), effect("1es", "inconclusive")),
    ([The same, under SGD], [mean gradient norm, dequantized over naive], effect("2c", "inconclusive"), effect("2cs", "inconclusive")),
    ([Four-over-six], [gap, with it over without], strong(effect("3b", "supported")), effect("3bs", "inconclusive")),
    ([Shared experts], [gap, in BF16 over quantized], strong(effect("4a", "supported")), strong(effect("4as", "supported"))),
    ([Last layers], [gap, in BF16 over quantized], strong(effect("4b", "supported")), strong(effect("4bs", "supported"))),
    ([MXFP8], [mean gradient norm, dequantized over quantized], effect("5a", "inconclusive"), effect("5as", "inconclusive")),
  ),
  caption: [The five ablations. Bold ratios differ from 1 after adjustment for multiple tests, and the others show no clear effect.],
) <five>

#figure(
  image("/figures/backward.svg"),
  placement: auto,
  caption: [The backward pass, on the deep testbed. The reward is that of the training samples. The two 4-bit arms lie on top of each other. Thin lines are seeds, and bold ones their means.],
) <backward>

#let gradient(recipe) = named(probe("granite-gradients").gradients.recipes, recipe, key: "recipe")
*The backward pass.* The source reports spikes under the naive pass, which dequantizing makes rarer. We see none to cure: a run has
#num(arm("backward", "naive").spikes) spikes under the naive pass, #num(arm("backward", "dequantized").spikes) under the dequantized one, and #num(arm("backward", "bf16").spikes) in BF16.#given-all("not testable here", "1a") So we also compared each
gradient with BF16's, on the same weights and batch. On the shallow testbed, dequantizing multiplies that distance by #effect("2e", "inconclusive"). On Granite, the cosine with BF16's gradient is
#num(mean(gradient("nvfp4-baseline").against_bf16.cosine)) under the naive pass and #num(mean(gradient("nvfp4-dequantized").against_bf16.cosine)) under the
dequantized one, so dequantizing takes it slightly farther. The source's own reference is the gradient of the quantized forward pass. Against it the dequantized pass has no bias by
construction, and the naive one has a squared bias of #percent(mean(gradient("nvfp4-baseline").against_forward.squared_bias)) of the squared norm.

*SGD or Adam.* The source argues that dequantizing adds variance, which Adam absorbs and SGD exposes. On Granite it does add
#effect("2b", "supported"), in units of the squared norm of BF16's gradient. But training does not show it. Under SGD, dequantizing changes the reward of
the first 100 steps by #effect("2f", "inconclusive"). SGD itself, at its own best rate, changes the naive pass's final pass\@1 in BF16 by #contrast("optimizer", "sgd-naive", "adam-naive", "eval_bf16", "lower") against Adam.

*Four-over-six* narrows the gap a little, and raises the sampled reward by #effect("3f", "supported"), though it changes the final pass\@1 as served by only #contrast("four-over-six", "both", "off", "eval_rollout", "unclear"). The activations account for the gap's change: on them alone it multiplies the gap by
#contrast("four-over-six", "activations", "off", "logprob_gap", "lower"), and on the weights alone, which both sides share, by #contrast("four-over-six", "weights", "off", "logprob_gap", "unclear").
It multiplies the error of Granite's sampler by #effect("3d", "inconclusive"), where the _error_ is the mean distance of its log-probabilities from BF16's. That last figure does not survive our adjustment for multiple tests.

*Shared experts and the last layers.* Keeping both in BF16 raises the sampled reward by #effect("4d", "supported"). That is a lower cost of serving, since
in BF16 the trained weights differ by only #effect("4e", "inconclusive"). The testbeds flatter this fix, which there spares one of a token's three experts, and, rounded up, a quarter of the layers. Granite
has no shared expert. There the fix spares #probe("granite").sensitivity.last.layers.len() layers of #probe("granite").layers, and multiplies the error by #effect("4c", "supported").

*MXFP8* reaches a pass\@1 of #num(arm("mxfp8", "mxfp8-mxfp8").eval_rollout) as served, and BF16 #num(arm("mxfp8", "bf16").eval_rollout). The source finds the gradient norm less noisy with a dequantized backward pass. Here its
change from step to step is #effect("5f", "inconclusive") times that of a backward pass that itself runs in MXFP8, the _quantized_ one. On Granite, dequantizing changes the gradient's variance by #effect("5c", "supported").
