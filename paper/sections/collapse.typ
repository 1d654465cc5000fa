#import "../facts.typ": *
#import "../layout.typ": *

#let deep(name) = arm("collapse", name)
Small models show the instabilities of large ones when they are pushed towards their own limit of learning rate @proxies. So we train the deep testbed, with nothing injected, at a
rate that is too high even for BF16 to keep its score. Its W4A4 sampler covers attention and the KV cache as well as the experts. We chose the rate from an unpublished sweep on a GPU, as one
that told this sampler from BF16. The runs here are new, but used the same seed numbers.

#figure(
  image("/figures/collapse.svg"),
  placement: auto,
  caption: [The deep testbed near its limit of learning rate, with nothing injected. A cross ends a run that collapsed.],
) <collapse>

#given(deep("sampler-alone").collapsed > deep("sampler-alone").seeds / 2 and deep("bf16").collapsed == 0)
*The sampler alone collapses where BF16 does not* (@collapse), in #fallen("collapse", "sampler-alone") seeds against #fallen("collapse", "bf16"), although it has truncated importance weights. The damage is in the weights:
in BF16 their pass\@1 falls from #num(deep("sampler-alone").eval_before) to #num(deep("sampler-alone").eval_bf16), where BF16's own training ends at #num(deep("bf16").eval_bf16).
With score centering @centering in place of the importance weights, #fallen("collapse", "centering") seeds collapse, and the weights end at #num(deep("centering").eval_bf16). Its mean gap is #num(deep("centering").logprob_gap), against
#num(deep("sampler-alone").logprob_gap) for the arm that collapses, so the size of the gap does not alone decide.
