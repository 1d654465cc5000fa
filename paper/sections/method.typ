#import "../facts.typ": *
#import "../layout.typ": *

#let millions(it) = num(it.parameters / 1e6, digits: if it.parameters > 1e8 { 3 } else { 2 }) + "M"
#let (deep, shallow) = ("backward", "gpu/backward").map(name => facts.experiments.at(name))

= Method

*Arithmetic.* FP4 is emulated. Our codes and scales equal those of Transformer Engine's reference quantizer, bit for bit. The product of a code and its
block scale is exact in BF16, so our matmuls differ from an FP4 tensor core's only in the order of the sum.

*Training.* Each run is a GRPO job on verl, with its advantages, its clipped loss and its truncated importance weights. The sampler
is a second model with a KV cache. On the testbeds its normalisation rounds once where the trainer's rounds
twice, so the engines drift a little, as two real ones do. _Pass\@1_ is the mean reward of one sample for each held-out prompt. We take it _as served_, in the
sampler's precision, and again from the same weights _in BF16_. The first includes the cost of serving in four bits, and the second shows
what training did, though it gives no credit for adapting to four bits.

#figure(
  ruled(
    ([Model], [Size], [Task], [Injected], [Used for]),
    align: left,
    ([deep testbed], [MoE, #facts.experiments.collapse.model.match(regex("[0-9.]+M")).text, 8 layers], [3 paths in 48 tokens], [nothing], [#facts.runs_at.study runs on a GPU]),
    ([shallow testbed], [MoE, #millions(probe("gpu")), #probe("gpu").layers layers], [paths in 16 tokens], [outliers; drift], [#facts.runs_at.gpu runs on a GPU]),
    ([SmolLM2], [dense, #millions(probe("smollm-recipes"))], [GSM8K], [drift, in probes], [probes, and #facts.runs_at.smollm runs]),
    ([Granite 3.1], [MoE, #num(probe("granite").parameters / 1e9)B], [GSM8K], [drift, in probes], [probes]),
  ),
  caption: [The models. The last two are pretrained. A probe scores the same responses, of at most 32 tokens, under each recipe, without training.],
) <models>

*The testbeds* (@models) have memorised a random graph, and walk along it to one target after another. Their usual learning rates were chosen in BF16, on other seeds.
The deep one earns 1 only if it reaches all of three targets, and its trainer replays the sampler's choice of experts @replay. It is narrow enough to have a gap with nothing injected.
An ablation's arm has #facts.experiments.mxfp8.planned_seeds seeds of #deep.steps steps, or #deep.arms.bf16.seeds for the backward pass.

The shallow testbed earns the share of targets that it reaches. It is easy to quantize, so we _inject_ outliers: one input channel in 16 grows eightfold and its weights shrink by the same,
which changes nothing in BF16. An arm has #facts.experiments.quads.planned_seeds seeds, or #shallow.planned_seeds for the backward pass, of #shallow.steps steps.

*Statistics.* The unit is the seed, or in a probe the prompt or the batch. Arms are paired, and brackets are 95% #box[$t$-intervals]. Gaps and
norms are compared as ratios. A run has _collapsed_ if at any evaluation its pass\@1 in BF16 is under half of its best so far. We evaluate the shallow testbed every 100 steps, the deep one every 50, and SmolLM2 at each end. We fixed this definition after the shallow testbed's runs, but before the deep one's that we report. A _spike_ is a gradient norm above three times the median of the 20
before it; early in a run, 5 earlier steps suffice. @statements gives a verdict on each of #facts.answers.len() statements, and says which were declared before their runs. A
comparison in the text that it does not list was chosen afterwards, and is not adjusted for multiple tests.
