#import "../facts.typ": *
#import "../layout.typ": *

#let rows = (
  "bf16": [BF16],
  "uncorrected": [The sampler alone, with no importance weights],
  "sampler-alone": [The same, with truncated ones],
  "centering": [Score centering, in their place],
  "asymmetric": [Asymmetric: a W4A16 trainer],
  "quads": [QUADS: that, with the residual],
  "symmetric": [Symmetric, with the dequantized backward pass],
  "residual": [Symmetric, with the residual],
  "foursight": [Symmetric, with FourSight's filter and 8 BF16 channels],
  "filter": [Symmetric, with the filter alone],
  "channels": [Symmetric, with the channels alone],
  "triage": [Symmetric, with TRIAGE],
  "trace": [Symmetric, with TRACE in the later half of the layers],
  "full": [The full recipe],
  "exact": [The same, in exact mode],
  "qerl": [QeRL: W4A16 with adapters],
)
#let cells(experiment, name) = {
  let it = arm(experiment, name + "-learning_rate=0.001")
  (str(it.collapsed), fixed(it.eval_bf16, 2), fixed(it.eval_rollout, 2), fixed(it.logprob_gap, 3))
}
#let cost(name) = {
  let (it, bf16) = (name, "bf16").map(each => arm("margins", each + "-learning_rate=0.001").step_seconds)
  fixed(it / bf16, 1)
}
#figure(
  ruled(
    ([Arm], [All: \ fell], [in BF16], [served], [gap], [time], [Experts: \ fell], [in BF16], [served], [gap]),
    columns: (1fr, ..(auto,) * 9),
    ..rows.pairs().map(((name, label)) => (label, cells("margins", name), cost(name), cells("margins-experts", name))),
  ),
  caption: [The cures at $10^(-3)$, which is about BF16's limit, in four bits throughout ("all") and then in the experts alone. Each has its count of collapses among #facts.experiments.margins.planned_seeds seeds, its final pass\@1 in BF16 and as served, and its mean gap over the run. Pass\@1 began at #num(arm("margins", "bf16-learning_rate=0.001").eval_before) in BF16. All arms but two have truncated importance weights.
    The time is that of a step over BF16's, in emulation and on a GPU that 16 runs shared, so it is rough. Our trainer cannot use CUDA graphs under BF16 channels, TRACE or QeRL.],
) <cure-table>
