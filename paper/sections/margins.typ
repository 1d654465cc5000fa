#import "../facts.typ": *
#import "../layout.typ": *

#let axes = ("margin-length", "margin-outliers").map(name => facts.experiments.at(name))
#let (length, outliers) = axes.map(each => each.margins)
#let seeds = axes.map(each => each.margins.values().map(line => line.levels)).flatten().map(level => level.seeds)
#let unbroken(lines) = lines.all(line => line.levels.all(level => level.broken == 0))

= Where the recipes break

One curve that survives says little, so we push each recipe along three axes. A run is _broken_ if its final held-out pass\@1, as
served, is below that of the untrained model in BF16. #given(calc.min(..seeds) < axes.first().planned_seeds)These experiments are not
finished. Their arms have #calc.min(..seeds) to #calc.max(..seeds) of the #axes.first().planned_seeds seeds that are planned, so nearly all of this section is exploratory.

#figure(
  side-by-side(image("/figures/margin-length/1.svg"), image("/figures/margin-outliers/1.svg")),
  placement: auto,
  caption: [The testbed after training, against the length of a response and the size of the injected outliers. Dots are seeds, and bars
    one standard error. `baseline` is symmetric W4A4 with none of the fixes, and `full` has all three. The runs on the left have a quarter of the usual batch.],
) <margins>

*Length.* #given(unbroken(length.values()))No run is broken at up to 256 tokens, but the rollout-only arm comes close (@margins). There it ends at
#num(arm("margin-length", "rollout-only-max_response_tokens=256").eval_rollout), where the untrained model has
#num(arm("margin-length", "rollout-only-max_response_tokens=256").eval_before), and differs from BF16 by #effect("15b", "supported"). The harm
now reaches the weights. Evaluated in BF16, they differ from the BF16 arm's by
#contrast("margin-length", "rollout-only-max_response_tokens=16", "bf16-max_response_tokens=16", "eval_bf16", "unclear") after training on 16 tokens, and by
#contrast("margin-length", "rollout-only-max_response_tokens=256", "bf16-max_response_tokens=256", "eval_bf16", "lower") after training on 256. That is the
direction that @quads reports. Whether the two recipes still match BF16 at 256 tokens is open: the full recipe differs
by #effect("6d", "inconclusive"), and QUADS by #effect("19b", "inconclusive").

*Outliers.* #given(
  ("rollout-only", "baseline").all(name => outliers.at(name).holds_to == 16 and outliers.at(name).levels.last().broken == outliers.at(name).levels.last().seeds)
    and unbroken((outliers.full, outliers.quads)),
)The rollout-only arm and the symmetric baseline hold to ×16, and every one of their seeds is broken at ×32. There their sampler earns only
#num(arm("margin-outliers", "baseline-outliers=32").served_before) before training, and learning from it takes the rollout-only arm's weights, evaluated in BF16, from
#num(arm("margin-outliers", "rollout-only-outliers=32").eval_before) down to #num(arm("margin-outliers", "rollout-only-outliers=32").eval_bf16). The full recipe and QUADS hold
to ×32, the largest that we tried. QUADS's pass\@1 differs from the full recipe's by #effect("17e", "inconclusive") at ×16, and by
#contrast("margin-outliers", "quads-outliers=32", "full-outliers=32", "eval_rollout", "higher") at ×32.

*Staleness* has been tried only at the laptop scale. #given("margin-staleness" not in facts.experiments and unbroken(facts.experiments.staleness.margins.values()))Over its
#facts.experiments.staleness.steps steps, no run ends below where it began, evaluated in BF16, even with a sync every 32nd step and no importance sampling. Quantizing the sampler
on top of that changes the held-out pass\@1 by #effect("11b", "inconclusive"). With a sync every eighth step, it multiplies the gap by #effect("11a", "supported").
