#import "../facts.typ": *
#import "../layout.typ": *

= Pushing the shallow testbed <shallow>

At its usual settings, the shallow testbed shows mostly a cost of serving. With the sampler alone in four bits, the sampled reward differs from BF16's by
#effect("15", "supported"), but the trained weights by only #effect("15d", "inconclusive"). The full recipe and QUADS both stay within 0.02 of
BF16.#given-all("supported", "6b", "19") @pushed pushes each recipe along three axes.

#figure(
  side-by-side(
    image("/figures/margin-length/1.svg"),
    image("/figures/margin-outliers/1.svg"),
    image("/figures/margin-staleness/1.svg"),
    image("/figures/staleness/2.svg"),
  ),
  caption: [The shallow testbed after training. Dots are seeds, and bars one standard error. The runs at the top left have a quarter of the usual batch. The bottom right has its own colours, and its uncorrected arms have no importance weights.
    In BF16, the untrained model scores #num(arm("margin-length", "bf16-max_response_tokens=256").eval_before) at 256 tokens, and #num(arm("gpu/backward", "bf16").eval_before) in the other panels.],
) <pushed>

*Length.* With responses of 256 tokens, in a quarter of the usual batch, the sampler alone changes pass\@1 by #effect("15b", "supported") as served. The model still learns, but less: evaluated in BF16, it differs by
#contrast("margin-length", "rollout-only-max_response_tokens=256", "bf16-max_response_tokens=256", "eval_bf16", "lower"). Both recipes win most of the loss back, but stay below BF16 as served. The difference is
#effect("6d", "inconclusive") for the full recipe, and #effect("19b", "inconclusive") for QUADS.

#let large(name) = arm("margin-outliers", name + "-outliers=32")
*Outliers.* At ×32 a W4A4 sampler earns only #num(large("rollout-only").served_before) before training. Learning from it takes the weights from
#num(large("rollout-only").eval_before) down to #num(large("rollout-only").eval_bf16) in BF16, or to #num(large("baseline").eval_bf16) under symmetric W4A4. The full recipe's weights rise to #num(large("full").eval_bf16) and QUADS's to #num(large("quads").eval_bf16), where BF16's reach
#num(arm("gpu/backward", "bf16").eval_bf16). QUADS leads the full recipe by #contrast("margin-outliers", "quads-outliers=32", "full-outliers=32", "eval_bf16", "higher") in BF16, and by
#contrast("margin-outliers", "quads-outliers=32", "full-outliers=32", "eval_rollout", "higher") as served.

#let synced(every) = ("bf16", "rollout-only", "baseline", "full", "quads").map(name => arm("margin-staleness", name + "-sync_every=" + str(every)))
#let total(every, key) = synced(every).map(it => it.at(key)).sum()
*Staleness* makes BF16 collapse too. Over the five recipes, #total(32, "collapsed") of #total(32, "seeds") runs collapse with a weight sync every 32 steps, and #total(128, "collapsed") with one every 128.
So coarse a grid does not rank the recipes. What decides at 32 steps is the importance weights. Without them #fallen("staleness", "bf16-uncorrected-sync_every=32") BF16 seeds collapse, and turning them on changes pass\@1 by
#effect("11e", "supported").
