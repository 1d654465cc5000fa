#import "../facts.typ": *
#let granite = probe("granite").recipes
#let gap(name) = num(mean(named(granite, name).drifted.gap))
#let shortfall(name) = {
  let ends(name) = arm("margin-length", name + "-max_response_tokens=256").eval_rollout
  fixed(ends("bf16") - ends(name), 2)
}
#given(facts.diverged == 0 and ("6b", "19", "15b", "11d").all(key => facts.answers.at(key).verdict == "supported"))
Two published recipes for reinforcement learning in NVFP4 disagree on whether the trainer should quantize activations as the sampler
does. We find that their ranking by log-probability gap depends on how closely the two engines agree. With batch-invariant
engines, symmetric 4-bit training has a gap of exactly zero. But on a pretrained #num(probe("granite").parameters / 1e9)B-parameter
model, it amplifies a last-bit disagreement that leaves BF16 with a gap of #gap("bf16") into one of #gap("nvfp4-baseline"), where QUADS has
#gap("quads"). When we train a model a thousand times smaller, with injected outliers, both recipes come within
0.02 of BF16's reward on responses of 16 tokens. At 256 tokens, quantizing the sampler alone falls #shortfall("rollout-only") short of BF16's pass\@1, the symmetric recipe
#shortfall("full") and QUADS #shortfall("quads"); we cannot tell the last two apart. Of the symmetric recipe's three fixes, only keeping some experts in BF16 measurably raises the reward.
Stale weights make our runs collapse, in BF16 as in four bits, but we do not reproduce the collapses that the sources lay to quantization, at a far larger scale.
FP4 arithmetic is emulated throughout.
