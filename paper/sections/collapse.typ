#import "../facts.typ": *
#import "../layout.typ": *

#let fresh(name) = arm("collapse-fresh", name)
Small models show the instabilities of large ones when they are pushed towards their own limit of learning rate @proxies. On the deep testbed, BF16 with Adam learns best at
$1.3 times 10^(-4)$, and begins to collapse within 150 steps at $10^(-3)$. We train just below that, at $9 times 10^(-4)$, with nothing injected. We chose this rate from the search of @limits, and then ran it once, on fresh seeds.
The sampler is in four bits _throughout_: in its attention's projections and its KV cache too, but for any layers that a recipe leaves in BF16. Untrained, it serves a pass\@1 of #num(fresh("sampler-alone").served_before), where BF16 serves #num(fresh("bf16").eval_before). QUADS's residual covers those parts too, and lifts that to #num(fresh("quads").served_before).

#figure(
  side-by-side(image("/figures/collapse-fresh/1.svg"), image("/figures/collapse-fresh/2.svg")),
  placement: bottom,
  caption: [The deep testbed just below BF16's limit. Left: what training did to the model, which defines a collapse. Right: the same as served. Thin lines are seeds, and a cross ends one that collapsed. Bands are one standard error. On the left, three arms overlap.],
) <collapse>

#given(fresh("sampler-alone").collapsed > fresh("sampler-alone").seeds / 2 and ("bf16", "centering", "quads").all(name => fresh(name).collapsed == 0))
*The sampler alone collapses in #fallen("collapse-fresh", "sampler-alone") seeds, and BF16 in none* (@collapse), although both have truncated importance weights. The model itself is damaged: in BF16 it ends at
#num(fresh("sampler-alone").eval_bf16), where the BF16 runs end at #num(fresh("bf16").eval_bf16), a difference of #effect("15n", "supported"). No seed collapses under QUADS, or under score centering in place of the importance weights.
Every arm declines at this rate, and the sampler alone ends close to the threshold of a collapse, so its score says more than its count.
Over 400 steps at $8.2 times 10^(-4)$ none of three arms is safe: the sampler alone collapses in #fallen("collapse", "sampler-alone") seeds, score centering in #fallen("collapse", "centering"), and BF16 in #fallen("collapse", "bf16").

#let best(name) = arm("throughout", name)
At the best rate none collapses, in an experiment that has only #best("quads").seeds to #best("uncorrected").seeds of its #facts.experiments.throughout.planned_seeds seeds in each 4-bit arm, for want of GPU time.#given(facts.experiments.throughout.arms.values().all(it => it.collapsed == 0))
There the sampler alone trains a model that differs from BF16's by #effect("27a", "inconclusive"), or by #contrast("throughout", "uncorrected", "bf16", "eval_bf16", "lower") without importance weights.
But it serves a pass\@1 of only #num(best("sampler-alone").eval_rollout), where the full recipe serves #num(best("full").eval_rollout), QUADS #num(best("quads").eval_rollout) and BF16 #num(best("bf16").eval_rollout).

#let bare = arm("margins", "uncorrected-learning_rate=0.001")
Near the limit, the decline is mostly gradual, with a steady gap. Score centering barely narrows that gap, which averages #num(fresh("centering").logprob_gap) with it and #num(fresh("sampler-alone").logprob_gap) without. The runaway that @quads reports appears once we drop the importance weights. At $10^(-3)$ the gap then ends at #num(bare.final_gap), against
#num(arm("margins", "sampler-alone-learning_rate=0.001").final_gap) with them, and pass\@1 at #fixed(bare.eval_bf16, 2).
