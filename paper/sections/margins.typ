#import "../facts.typ": *
#import "../layout.typ": *

An arm's _limit_ is the learning rate at which half of its seeds collapse within 150 steps, and its _stability margin_ is that limit over BF16's. Every arm got the same search, fixed beforehand. It starts at $10^(-3)$, or 0.25 for SGD,
and moves by a factor of about 1.25 until at least half of the seeds collapse at one rate and fewer at the next lower, three times at most. We fit each arm a logistic curve in the logarithm of the rate, on a grid that allows nearly vertical slopes. Its profile-likelihood intervals are not adjusted for the number of arms.
Most limits rest on two rates, so read the intervals and not their centres. Where all seeds hold at one rate and collapse at the next, the centre is just the middle. Equal counts give equal intervals.
@cure-table gives each cure's base recipe, what it learned, and its cost.

#let panel(title, figure) = stack(spacing: 0.3em, text(size: 8.5pt, weight: "bold", title), figure)
#figure(
  grid(
    columns: (1fr, 1fr),
    gutter: 0.6em,
    panel([Cures, in four bits throughout], image("/figures/margins/1.svg")),
    panel([Cures, with only the experts in four bits], image("/figures/margins-experts/1.svg")),
    panel([The ablations, with Adam], image("/figures/margins-ablations/1.svg")),
    stack(
      spacing: 0.6em,
      panel([The backward pass, with SGD], image("/figures/margins-sgd/1.svg")),
      panel([Stale weights, in four bits throughout], image("/figures/margins-stale/1.svg")),
    ),
  ),
  placement: auto,
  caption: [Limits on the deep testbed, with 95% intervals. BF16's is shaded. The margin stands on the right, and is bold and coloured where its interval excludes 1. The ablations and the SGD panel quantize only the experts, and have #facts.experiments.margins-ablations.planned_seeds seeds at each level.
    The others have #facts.experiments.margins.planned_seeds. An arrow is an end beyond the levels tried. Symmetric arms have the dequantized backward pass. Score centering has no importance weights, unless it says so. QeRL trains only adapters, under a W4A16 sampler, so its rates do not compare.],
) <margins>

#let differing(experiment) = margins(experiment).pairs().filter(((_, it)) => it.side != 0).map(((name, _)) => name)
#given(differing("margins-ablations") == () and differing("margins-experts") == ("QeRL",) and differing("margins") == ("No importance weights", "Symmetric", "QeRL"))
*With only the experts in four bits, there is little to cure* (@margins). Under Adam, symmetric W4A4 with no fix has a margin of #margin("margins-ablations", "Naive backward", "unclear"), and no arm of the five ablations differs from BF16.
Under SGD a collapse is abrupt, and often temporary, so our evaluations may miss some. There the naive backward pass even outlasts BF16, with a margin of #margin("margins-sgd", "Naive backward", "higher"), which we cannot explain, and which rests on BF16's collapses at one rate.
The source found the dequantized pass less stable. Here its collapses rise so slowly with the rate that we have only a lower bound on its limit, and cannot tell it from the naive one's.

#let at-limit(name) = ("margins", name + "-learning_rate=0.001")
*In four bits throughout, an uncorrected sampler falls short of BF16.* Without importance weights, the sampler alone has a margin of #margin("margins", "No importance weights", "lower"). That of symmetric W4A4, #margin("margins", "Symmetric", "lower"), excludes 1 too,
but by a single seed,#given(arm("margins", "symmetric-learning_rate=0.0008").collapsed == 1) and @cures puts it above the sampler alone.
The other W4A4 arms' intervals overlap, so the margins do not rank them. None of them is shown to raise the limit above BF16's, and the differences of @cures hold in a narrow band of rates:
at $10^(-3)$, the full recipe collapses in #fallen(..at-limit("full")) seeds, QUADS in #fallen(..at-limit("quads")) and BF16 in #fallen(..at-limit("bf16")).
