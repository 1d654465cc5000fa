#import "../facts.typ": *
#import "../layout.typ": *

#let axes = ("margin-length", "margin-outliers", "margin-staleness").map(name => facts.experiments.at(name))
#let (length, outliers, staleness) = axes.map(each => each.margins)
#let planned = axes.first().planned_seeds
#let breaks(line) = line.levels.filter(level => level.broken > 0).map(level => (level.level, level.broken))
#let broken(line, at) = [#named(line.levels, at, key: "level").broken of #planned]
#let long(name) = arm("margin-length", name + "-max_response_tokens=256")

= Where the recipes break

One curve that survives says little, so we push each recipe along three axes (@margins). A run is _broken_ if its final held-out pass\@1, as
served, is below that of the untrained model in BF16. Every point has #planned seeds.#given(
  axes.map(each => each.margins.values().map(line => line.levels)).flatten().all(level => level.seeds == planned),
)

#figure(
  side-by-side(
    image("/figures/margin-length/1.svg"),
    image("/figures/margin-outliers/1.svg"),
    image("/figures/margin-staleness/1.svg"),
    image("/figures/staleness/2.svg"),
  ),
  placement: auto,
  caption: [The testbed after training. Dots are seeds, and bars one standard error. `baseline` is symmetric W4A4 with none of the fixes, and `full` has
    all three. The runs at the top left have a quarter of the usual batch. At the bottom right, `uncorrected` arms have no importance sampling.
    The untrained model scores #num(long("bf16").eval_before) at 256 tokens, and #num(arm("backward", "bf16").eval_before) in the other panels.],
) <margins>

*Length.* #given(length.values().all(line => breaks(line) == ()))No run is broken at up to 256 tokens, but the rollout-only arm comes close. There it ends at
#num(long("rollout-only").eval_rollout), and differs from BF16 by #effect("15b", "supported"). The harm
now reaches the weights. Evaluated in BF16, they differ from the BF16 arm's by
#contrast("margin-length", "rollout-only-max_response_tokens=16", "bf16-max_response_tokens=16", "eval_bf16", "unclear") after training on 16 tokens, and by
#contrast("margin-length", "rollout-only-max_response_tokens=256", "bf16-max_response_tokens=256", "eval_bf16", "lower") after training on 256. That is the
direction that @quads reports. Both recipes recover most of the loss, but neither is shown to match BF16 at this length: the full recipe differs from it
by #effect("6d", "inconclusive"), and QUADS by #effect("19b", "inconclusive"). Each interval lies below zero, and reaches to both sides of our margin of 0.02.#given(
  ("6d", "19b").map(bounds).all(((low, high)) => low < -0.02 and -0.02 < high and high < 0),
) QUADS differs from the full recipe by
#contrast("margin-length", "quads-max_response_tokens=256", "full-max_response_tokens=256", "eval_rollout", "unclear").

*Outliers.* #given(
  ("rollout-only", "baseline").all(name => breaks(outliers.at(name)) == ((32, planned),)) and breaks(outliers.full) + breaks(outliers.quads) == (),
)The rollout-only arm and the symmetric baseline hold to ×16, and every one of their seeds is broken at ×32. There their sampler earns only
#num(arm("margin-outliers", "baseline-outliers=32").served_before) before training, and learning from it takes the rollout-only arm's weights, evaluated in BF16, from
#num(arm("margin-outliers", "rollout-only-outliers=32").eval_before) down to #num(arm("margin-outliers", "rollout-only-outliers=32").eval_bf16). The full recipe and QUADS hold
to ×32, the largest that we tried. QUADS's pass\@1 differs from the full recipe's by #effect("17e", "inconclusive") at ×16, and by
#contrast("margin-outliers", "quads-outliers=32", "full-outliers=32", "eval_rollout", "higher") at ×32.

#let uncorrected = facts.experiments.staleness.margins
*Staleness* does make training collapse, and in BF16 too. #given(staleness.values().all(line => breaks(line) == ((128, planned),)))Under every recipe, no seed
is broken with a weight sync every 32 steps, and every seed is with one every 128. So coarse a grid does not rank the recipes. Quantizing the sampler adds to a stale
gap: with a sync every eighth step it multiplies it by #effect("11a", "supported"). But we do not find that it adds to the harm. With a sync every 32 steps, it
changes the trained weights' pass\@1 by #effect("11c", "inconclusive").

What decides at that staleness is truncated importance sampling. Without it, #broken(uncorrected.bf16-uncorrected, 32) BF16 seeds are broken, and turning it on changes the pass\@1 by
#effect("11e", "supported"). Uncorrected BF16 also loses #broken(uncorrected.bf16-uncorrected, 8) seeds with a sync every 8 steps, but #broken(uncorrected.bf16-uncorrected, 16) at 16, so we
find no sharp threshold. Whether four bits make such a collapse worse is open: uncorrected, #broken(uncorrected.rollout-only-uncorrected, 32) rollout-only seeds are broken at 32 steps, and the difference from BF16 is
#effect("11b", "inconclusive").
