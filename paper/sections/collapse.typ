#import "../facts.typ": *
#import "../layout.typ": *

#let deep(name) = arm("collapse", name)
#let swept(rate) = ("learning-rate-limit", "adam-learning_rate=" + rate)
Small models show the instabilities of large ones when they are pushed towards their own limit of learning rate @proxies. On the deep testbed, BF16 with Adam learns best at
$1.3 times 10^(-4)$. At $6.7 times 10^(-4)$ its pass\@1 already falls, to #num(arm(..swept("0.00067")).eval_bf16), and at $10^(-3)$ it collapses in #fallen(..swept("0.001")) seeds. We train between those two, at $8.2 times 10^(-4)$, with nothing injected.
The sampler is harsher here than elsewhere, since attention and the KV cache are in four bits too. Untrained, it serves a pass\@1 of #num(deep("sampler-alone").served_before), where BF16 serves #num(deep("bf16").eval_before).
We chose the rate because it told this sampler from BF16 in an earlier sweep, whose records we do not have. That sweep used five of these eight seeds, which may inflate the difference.

#figure(
  side-by-side(image("/figures/collapse/1.svg"), image("/figures/collapse/2.svg")),
  placement: auto,
  caption: [The deep testbed at a high learning rate, with nothing injected. Left: what training did to the model, which defines a collapse. Right: the same as served. Thin lines are seeds, and a cross ends one that collapsed at some step.],
) <collapse>

#given(deep("sampler-alone").collapsed > deep("sampler-alone").seeds / 2 and deep("bf16").collapsed > 0)
*This sampler collapses in #fallen("collapse", "sampler-alone") seeds* (@collapse), although it has truncated importance weights. The BF16 runs are not safe either, and #fallen("collapse", "bf16") collapse.
The model itself is damaged. Evaluated in BF16, it ends at #num(deep("sampler-alone").eval_bf16), where the BF16 runs end at #num(deep("bf16").eval_bf16), a difference of #effect("15e", "supported").
So four bits hasten a decline that the learning rate causes. That decline is mostly gradual, though one seed briefly earns nothing, and our evaluations can miss so short a fall.
The gap stays near #num(deep("sampler-alone").logprob_gap), so we do not see the quickly growing gap that @quads reports.

*Score centering* @centering, in place of the importance weights, raises the final pass\@1 by #effect("15g", "supported"), to #num(deep("centering").eval_bf16). That is close to the threshold of a collapse, so its count of #fallen("collapse", "centering") says little.
We ran no arm with neither correction, so the gain may also come from dropping the importance weights.
