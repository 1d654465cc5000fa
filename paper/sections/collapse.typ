#import "../facts.typ": *
#import "../layout.typ": *

#let deep(name) = arm("collapse", name)
#let limit(rate) = fallen("learning-rate-limit", "adam-learning_rate=" + rate)
Small models show the instabilities of large ones when they are pushed towards their own limit of learning rate @proxies. On the deep testbed, BF16 with Adam learns best at
$1.3 times 10^(-4)$. It collapses in #limit("0.00067") seeds at $6.7 times 10^(-4)$, and in #limit("0.001") at $10^(-3)$. We train between those, at $8.2 times 10^(-4)$, with nothing injected.
The W4A4 sampler now covers attention and the KV cache as well as the experts. We chose the rate because it told this sampler from BF16 in an earlier sweep, whose records we do not have.
The runs here are new, but five of their seeds have the same numbers.

#figure(
  image("/figures/collapse.svg"),
  placement: auto,
  caption: [The deep testbed at a high learning rate, with nothing injected. Thin lines are seeds, and a cross ends one that collapsed.],
) <collapse>

#given(deep("sampler-alone").collapsed > deep("sampler-alone").seeds / 2 and deep("bf16").collapsed > 0)
*The sampler alone collapses in #fallen("collapse", "sampler-alone") seeds* (@collapse), although it has truncated importance weights. BF16 is not safe either, and collapses in #fallen("collapse", "bf16").
The damage is in the weights. In BF16, pass\@1 falls from #num(deep("sampler-alone").eval_before) to #num(deep("sampler-alone").eval_bf16) under the 4-bit sampler and to #num(deep("bf16").eval_bf16) under BF16's, a difference of #effect("15e", "supported").
So four bits hasten a decline that the learning rate causes. That decline is mostly gradual, and the gap stays near #num(deep("sampler-alone").logprob_gap). We do not see the quickly growing gap that @quads reports.

*Score centering* @centering, in place of the importance weights, raises that pass\@1 by #effect("15g", "supported"), but still collapses in #fallen("collapse", "centering") seeds.
We ran no arm with neither correction, so the gain may also come from dropping the importance weights.
