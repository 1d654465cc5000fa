#import "../facts.typ": *
#import "../layout.typ": *

#let deep(name) = arm("collapse", name)
Small models show the instabilities of large ones when they are pushed towards their own limit of learning rate @proxies. So we train the deep testbed, with nothing injected, at a
rate that is too high even for BF16 to keep its score. Its W4A4 sampler covers attention and the KV cache as well as the experts. We chose the rate from an unpublished sweep on a GPU, as one
that told this sampler from BF16. The runs here are new, but have the sweep's seed numbers, and only #deep("bf16").seeds of the #facts.experiments.collapse.planned_seeds seeds that we planned. So they are exploratory.

#figure(
  image("/figures/collapse.svg"),
  placement: auto,
  caption: [The deep testbed at a high learning rate, with nothing injected. Thin lines are seeds, and a cross ends one that collapsed.],
) <collapse>

#given(deep("sampler-alone").collapsed > deep("sampler-alone").seeds / 2 and deep("bf16").collapsed == 0)
*The sampler alone collapses where BF16 does not* (@collapse), in #fallen("collapse", "sampler-alone") seeds against #fallen("collapse", "bf16"), although it has truncated importance weights. The damage is in the weights.
In BF16 their pass\@1 falls from #num(deep("sampler-alone").eval_before) to #num(deep("sampler-alone").eval_bf16), where BF16's own training ends at #num(deep("bf16").eval_bf16), a difference of #effect("15e", "supported").
The decline is gradual, and the gap stays near #num(deep("sampler-alone").logprob_gap). So we do not see the quickly growing gap that @quads reports.

*Score centering* @centering, in place of the importance weights, collapses in #fallen("collapse", "centering") seeds. Its weights end at #num(deep("centering").eval_bf16), which differs from the sampler alone by
#effect("15g", "inconclusive"). That does not show a cure. We ran no arm with neither correction, so any gain may also come from dropping the importance weights.
