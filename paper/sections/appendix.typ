#import "../facts.typ": *
#import "../layout.typ": *

#let granite = facts.files.at("export/granite.json")
#let rows = ("bf16": [BF16], "from-bf16": [NVFP4, from BF16], "from-fp8": [NVFP4, from block FP8])

= The cures side by side

#include "cure-table.typ"
#include "recipe-table.typ"

#figure(
  side-by-side(image("/figures/drift/1.svg"), image("/figures/probes/granite/drift.svg")),
  caption: [The gap against injected drift. Left: the shallow testbed, trained from exact mode for #facts.experiments.drift.steps steps; dots are
    seeds, and the symmetric arm has the dequantized backward pass. Right: Granite, probed on #probe("granite").recipes.first().curve.first().gap.len() prompts, with 95% intervals. There one pass serves both sides
    at a drift of 0, so its zeros are by construction. The asymmetric recipe is QUADS without its residual, and `nvfp4-baseline` is symmetric W4A4. Only the left panel's gap is on a logarithmic scale.],
) <drift>

#include "shallow.typ"

= Other measurements

*The pretraining recipe* runs the backward pass in four bits too, with stochastic rounding. On Granite it adds #effect("7a", "supported") to the dequantized pass's variance. Against the full recipe it changes the shallow testbed's mean reward
by #effect("7b", "supported"), to #num(arm("pretraining-recipe", "pretraining").reward, digits: 3). Noise need not be the cause, since it also keeps no expert in BF16.
Symmetric W4A4, which keeps none either, earns #num(arm("quads", "symmetric").reward, digits: 3) with the dequantized pass.

*What both sides must share.* With exact engines, a sampler that makes other four-over-six choices opens a gap of #effect("14", "supported"). One activation scale for a whole tensor opens one of
#effect("8a", "supported"), because the two sides batch different tokens. A scale for each token leaves none.

*Weights and activations.* Against BF16, Granite's quantized weights alone give a gap of #num(mean(probe("granite").terms.weights)), and its activations alone
#num(mean(probe("granite").terms.activations)). A W4A16 trainer cancels the weights' share, which multiplies the gap by #effect("16a", "supported"). The symmetric gap is
#effect("17b", "supported") times what is left. On the shallow testbed the order reverses, and the ratio is #effect("17d", "contradicted"). QUADS compares the layers' activations instead, so this neither confirms nor refutes it.
It also finds that quantized activations do the damage in training. Over 400 steps near the deep testbed's limit, a sampler with 4-bit activations alone collapses in #fallen("operands", "activations") seeds, one with 4-bit weights alone in #fallen("operands", "weights"),
and BF16 in #fallen("operands", "bf16"). The first two differ in final pass\@1 by #effect("16c", "inconclusive").

*Serving without calibration.* The quantizer that trains can also export a checkpoint, since per-token activation scales need no calibration data. @exports compares
exports under the full recipe, made from BF16 weights and from a block-FP8 copy of them.

#figure(
  ruled(
    ([Sampler], [Small MoE: pass\@1], [gap], [Granite: pass\@1], [gap]),
    ..rows.pairs().map(((name, label)) => (
      label,
      ..(facts.files.at("export/laptop.json"), granite).map(file => {
        let it = named(file.arms, name)
        (interval(it.pass_at_1), num(it.gap.first()))
      }),
    )),
  ),
  caption: [The small MoE has the shallow testbed's shape, and no outliers. Held-out pass\@1 has Wilson's intervals, and the mean gap is against one pass in BF16. Granite answers #granite.prompts GSM8K
    test questions in at most #granite.max_tokens tokens, and its gap is over #granite.gap_prompts of them.],
) <exports>

On Granite, going through FP8 multiplies the gap by #effect("12c", "inconclusive"). The export from BF16 changes pass\@1 by
#effect("12a", "inconclusive"), and the one from FP8 by #effect("12b", "inconclusive"). So few questions show neither that
accuracy is kept nor that it is lost. These tests are ours: @bitter reports instead that a judge served in FP8 and in uncalibrated NVFP4
gives scores with a correlation of 0.924.

#let residual(batch) = num(benchmark("residual-gpu", "batch of " + batch, "time added")) + "%"
*Speed and memory* are measured on one #facts.files.at("bench/quantize-gpu.json").hardware, which has no FP4 arithmetic. They are the cost of
studying the recipes, and not what Blackwell would gain from them.

Quantizing a tensor with per-token scales takes #num(benchmark("quantize-gpu", "Quantize 32768", "time over a copy")) times as long as
copying it. Our fast four-over-six comparison is #effect("10a", "supported") times as fast as the strict one, where
@bitter reports #facts.answers.at("10a").quoted for its own kernels, and the two agree on #effect("10b", "supported") of blocks. QUADS's
residual adds #effect("18d", "supported") to the time of an expert layer at a batch of 64 tokens, and #residual("1") at a batch of one, where
@quads reports 5 to 9%, of a time that its summaries do not name. A whole GRPO step of a small model takes
#num(benchmark("step-gpu", "GRPO step", "nvfp4-full over bf16"), digits: 3) times as long under the full recipe as in BF16, and exact mode
multiplies that by #num(benchmark("step-gpu", "GRPO step", "exact over ordinary"), digits: 3).

The dequantized backward pass stores #effect("9a", "supported") fewer bytes for a stack of linear layers. The peak falls by
#num(benchmark("memory-gpu", "Peak", "fewer bytes"))%, because it holds one layer's unpacked operands and every layer's weight gradient. Both figures are against the
high-precision pass. The 50% in @companion is against Transformer Engine's quantized pass, for one layer, so it does not compare with them.

= Every statement <statements>

We reworded each of the sources' claims to be testable, and added our own. No comparison that the testbeds' experiments declared is left out. Under each statement stands its source (4BL is @bitter, and its companion @companion), whether that source
measured it, and the figure that it gives. "gpu" is training on the shallow testbed, "study" on the deep one, and the "laptop" model is the shallow one's twin without outliers.

A statement is _supported_ or _contradicted_ by a two-sided test at 5%, after Holm's adjustment within its experiment or probe. Otherwise it is _inconclusive_. "Matches" needs two one-sided tests against a margin, which is 0.02 for
a reward. A cure is _not testable here_ where the control shows no disease. So is a failure that a source saw at its own scale and our runs do not show: they cannot refute it. One seed gives _no verdict_.
A ratio is marked ×, and a benchmark's figure is a median with no interval.

_Exploratory_ marks a statement that its experiment did not declare, or that has fewer seeds than planned. The others were committed before their runs, though after most of the same experiments had run briefly on the laptop model, and
the statements on Granite's gradients and four-over-six after smaller probes had been inconclusive. We chose the learning rate of statements 15e to 15h by a sweep on five of their eight seeds, which may inflate them. The runs of 16 tokens that we repeated matched their records. Those of 256 do not repeat bit for bit.

#claims-table()
