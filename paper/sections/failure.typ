#import "../facts.typ": *
#import "../layout.typ": *

= Where training fails <failure>

== A collapse with nothing injected

#include "collapse.typ"

== Stability margins <limits>

#include "margins.typ"

== Stale weights, long responses and outliers

#let stale(name, every) = ("margins-stale", name + "-sync_every=" + str(every))
#given(("bf16", "sampler-alone", "quads", "full").all(name => (16, 32).all(every => arm(..stale(name, every)).collapsed == 0)))
We also doubled or halved the steps between the sampler's updates, or _syncs_, from 16, at a learning rate of $4.5 times 10^(-4)$ and in four bits throughout. Score centering without importance weights collapses in #fallen(..stale("centering", 16)) seeds at 16 steps, though not always for good.
BF16, the sampler alone, QUADS and the full recipe, which have those weights, all hold at 32. The sampler alone even ends above BF16 there, by #contrast("margins-stale", "sampler-alone-sync_every=32", "bf16-sync_every=32", "eval_bf16", "higher"). We have not finished this search, so their limits are only bounded.

On the shallow testbed, four bits can do harm at a sound learning rate (@shallow). With responses of 256 tokens, the sampler alone changes pass\@1 by #effect("15b", "supported") as served, and the full recipe and QUADS win most of that back.
Outliers of ×32 make the sampler alone and symmetric W4A4 damage the model, and a sync every 128 steps makes even BF16 collapse.
