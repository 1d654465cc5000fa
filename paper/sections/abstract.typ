#import "../facts.typ": *
#let granite = probe("granite").recipes
#let gap(name) = num(mean(named(granite, name).drifted.gap))
#given(facts.diverged == 0 and ("6b", "19", "11d").all(key => facts.answers.at(key).verdict == "supported"))
Two published recipes for reinforcement learning in NVFP4 disagree on whether the trainer should quantize activations as the sampler
does. We find that their ranking by log-probability gap depends on how closely the two engines agree. With batch-invariant
engines, symmetric 4-bit training has a gap of exactly zero. But on a pretrained #num(probe("granite").parameters / 1e9)B-parameter
model, a last-bit disagreement that leaves BF16 with a gap of #gap("bf16") gives the symmetric recipe one of #gap("nvfp4-full"), and QUADS
#gap("quads"). When we train a model a thousand times smaller, with injected outliers, both recipes come within
0.02 of BF16's reward on responses of 16 tokens. At 256 tokens, quantizing the sampler alone changes pass\@1 by #effect("15b", "supported"), the symmetric recipe by
#effect("6d", "inconclusive") and QUADS by #effect("19b", "inconclusive"). Of the symmetric recipe's three fixes, only keeping some experts in BF16 measurably raises the reward.
Very stale weights make our runs collapse, in BF16 as in four bits. Quantization does so only once outliers have ruined the sampler, so we do not reproduce
the collapses that the sources report at a far larger scale. FP4 arithmetic is emulated throughout.
