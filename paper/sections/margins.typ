#import "../facts.typ": *
#import "../layout.typ": *

An arm's _limit_ is the learning rate at which half of its seeds collapse within 150 steps, and its _stability margin_ is that limit over BF16's. Every arm got the same search, fixed beforehand. It starts at $10^(-3)$, or 0.25 for SGD,
and moves by a factor of about 1.25 until it has crossed the limit, three times at most. We fit a logistic curve in the logarithm of the rate, and give profile-likelihood intervals, which are not corrected for the number of arms.
So coarse a grid makes the intervals more telling than their centres. @cure-table describes the cures, and gives what each learned and cost.

#let panel(title, figure) = stack(spacing: 0.3em, text(size: 8.5pt, weight: "bold", title), figure)
#figure(
  grid(
    columns: (1fr, 1fr),
    gutter: 0.6em,
    panel([Cures, in four bits throughout], image("/figures/margins/1.svg")),
    panel([Cures, with only the experts in four bits], image("/figures/margins-experts/1.svg")),
    panel([The ablations, with Adam], image("/figures/margins-ablations/1.svg")),
    panel([The backward pass, with SGD], image("/figures/margins-sgd/1.svg")),
  ),
  placement: auto,
  caption: [Limits on the deep testbed, with 95% intervals. BF16's is shaded. The margin stands on the right, and is bold and coloured where its interval excludes 1. A rate has
    #facts.experiments.margins.planned_seeds seeds in the upper panels, and #facts.experiments.margins-ablations.planned_seeds in the lower ones, where only the experts are quantized. An arrow is an end beyond the rates tried.],
) <margins>

#let differing(experiment) = margins(experiment).pairs().filter(((_, it)) => it.side != 0).map(((name, _)) => name)
#given(differing("margins-ablations") == () and differing("margins-experts") == ("QeRL",) and differing("margins") == ("No importance weights", "Symmetric", "QeRL"))
*With only the experts in four bits, there is little to cure* (@margins). Under Adam, symmetric W4A4 with no fix has a margin of #margin("margins-ablations", "Naive backward", "unclear"), and no arm of the five ablations differs from BF16.
Under SGD four bits even hold longer than BF16, which we did not expect and cannot explain. The margin is #margin("margins-sgd", "Naive backward", "higher") with the naive backward pass, and #margin("margins-sgd", "Dequantized backward", "higher") with the dequantized one, which the source found less stable.

*In four bits throughout, the correction matters most.* With none, the sampler alone has a margin of #margin("margins", "No importance weights", "lower"). Truncated importance weights make that #margin("margins", "Sampler alone", "unclear"), and score centering
#margin("margins", "Score centering", "unclear"). Symmetric W4A4 falls short of BF16 too, at #margin("margins", "Symmetric", "lower"). With a residual, both a symmetric trainer and QUADS's reach #margin("margins", "QUADS", "unclear")#given(margins("margins").QUADS == margins("margins").at("Symmetric + residual")), so it is the residual that seems to help, and not the asymmetry.
But the cures' intervals overlap, and we cannot rank the W4A4 ones. Of #facts.answers.keys().filter(key => key.starts-with("21")).len() comparisons of their final weights at $10^(-3)$, only score centering's gain over no correction survives our correction for multiple tests: #effect("21c", "supported").
#given(facts.answers.pairs().filter(((key, it)) => key.starts-with("21") and it.verdict != "inconclusive").len() == 1)
QeRL never collapsed, but it trains small adapters under a W4A16 sampler, so its learning rates do not compare.

#let at-limit(name) = arm("margins", name + "-learning_rate=0.001")
*A cure need not narrow the gap.* Score centering keeps a gap of #num(at-limit("centering").logprob_gap), and ends at a pass\@1 of #num(at-limit("centering").eval_bf16). With engines that compute the same bits, the full recipe
has a gap of #num(at-limit("exact").logprob_gap), and ends at #num(at-limit("exact").eval_bf16).
