#import "../facts.typ": *
#import "../layout.typ": *

= Where training fails <failure>

== A collapse with nothing injected

#include "collapse.typ"

== The cures head to head

#include "head-to-head.typ"

== Stability margins <limits>

#include "margins.typ"

== Stale weights, long responses and outliers

#let stale(name, every) = ("margins-stale", name + "-sync_every=" + str(every))
#given(("sampler-alone", "quads", "full").all(name => arm(..stale(name, 64)).collapsed == 0 and arm(..stale(name, 128)).collapsed == 5))
We searched the steps between the sampler's updates, or _syncs_, in the same way, by factors of 2 from 16. The learning rate was $4.5 times 10^(-4)$, in four bits throughout. *Here four bits do not clearly lower the limit, and staleness alone is enough.* The sampler alone, QUADS and the full recipe always hold at 64 steps and always collapse at 128. BF16 collapses in #fallen(..stale("bf16", 64)) seeds at 64, and in #fallen(..stale("bf16", 128)) at 128.
So each of the three has a margin of #margin("margins-stale", "QUADS", "unclear"), on a grid too coarse to show small differences. Score centering without importance weights has only #margin("margins-stale", "Score centering", "lower"), which may be the cost of dropping them. With them it is the one arm that holds at 128, in all #arm(..stale("centering-weighted", 128)).seeds seeds,#given(arm(..stale("centering-weighted", 128)).collapsed == 0) though a run then has only one fresh sync.

On the shallow testbed, four bits can do harm at a sound learning rate (@shallow). With responses of 256 tokens, the sampler alone changes pass\@1 by #effect("15b", "supported") as served, and the full recipe and QUADS win most of that back.
Outliers of ×32 make the sampler alone and symmetric W4A4 damage the model, and a sync every 128 steps makes even BF16 collapse.
