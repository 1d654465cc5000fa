#import "../facts.typ": *
#import "../layout.typ": *

#let granite = probe("granite")
#let power(x) = $10^(#calc.round(calc.log(x)))$
// The first drift at which the symmetric recipe's mean gap is above QUADS's, and the drift before it.
#let crossing(model) = {
  let (ours, theirs) = ("nvfp4-baseline", "quads").map(name => named(probe(model).recipes, name).curve)
  let at = ours.zip(theirs).position(((a, b)) => mean(a.gap) > mean(b.gap))
  [between #power(ours.at(at - 1).drift) and #power(ours.at(at).drift)]
}

= Pretrained models <gap>

*A zero gap needs identical engines.* In our _exact mode_, no sum depends on the batch or the KV cache. The full recipe's sampler and trainer then give every token
the same log-probability, throughout training on the shallow testbed.#given(arm("exact", "exact").largest_gap == 0) That was not shown to train a better model.#given-all("inconclusive", "21f", "22f", "26l") From there we inject drift, by flipping the last bit of a share
of one side's attention outputs. On Granite, a share of #percent(granite.drift, digits: 1) gives BF16 a gap of #num(drifted("bf16")). On our CPU,
decoding token by token differs from one pass by about as much, #num(mean(granite.terms.decoding)). The same drift gives
symmetric W4A4 #effect("17a", "supported") times BF16's gap, because a last bit can move an activation by a whole step of the 4-bit grid.

QUADS barely feels drift, so the lines cross (@drift, in the appendix), and where they do depends on the model. The symmetric gap passes QUADS's at a drift
#crossing("granite") on Granite, but only #crossing("gpu") in a probe of the shallow testbed. So at #percent(granite.drift, digits: 1) the order there is the reverse of Granite's: symmetric W4A4 has
#num(drifted("nvfp4-baseline", model: "gpu")), and QUADS #num(drifted("quads", model: "gpu")).

*A residual narrows the gap, with symmetry or without.* The two recipes differ in both, so we crossed them on Granite. The residual multiplies the gap of a W4A16 trainer by #effect("18c", "supported"), and that of
symmetric W4A4 by #effect("20e", "supported"). With it in both, the symmetric gap is #effect("20f", "supported") times QUADS's. @recipes sets the recipes side by side. Of those with 4-bit activations, MoeResQ has the narrowest gap. It corrects every channel, and in our emulation adds #num(benchmark("cures-gpu", "Granite", "MoeResQ"), digits: 3)% to a step's time.

#let smollm(name) = arm("real-weights", name)
*Training a pretrained model.* We trained SmolLM2 for #facts.experiments.real-weights.steps steps on the calculations in GSM8K's solutions, which it answers in at most 6 tokens, with #smollm("bf16").seeds seeds at a sound learning rate. BF16 raises pass\@1 from #num(smollm("bf16").eval_before) to
#num(smollm("bf16").eval_bf16). As served, the sampler alone is again last, and differs from BF16 by #effect("15i", "supported"). Over the sampler alone, the full recipe gains #effect("15k", "supported"), QUADS #effect("15l", "supported"), and score centering #effect("15m", "inconclusive").
But that is a cost of serving. Evaluated in BF16, the sampler alone reaches #num(smollm("sampler-alone").eval_bf16), the full recipe #num(smollm("nvfp4-full").eval_bf16) and QUADS #num(smollm("quads").eval_bf16).
Under our engines' own drift, QUADS has #effect("20g", "supported") times the full recipe's gap. One seed of BF16 and of the full recipe was known before we made these claims.

#let near(name) = num(arm("real-weights-limit", name).eval_bf16)
#given-all("inconclusive", "25a", "25b", "25c", "25d")
We also trained for #facts.experiments.real-weights-limit.steps steps at 4.5 times that rate, where BF16 no longer learns. From #num(arm("real-weights-limit", "bf16").eval_before), pass\@1 in BF16 goes to #near("bf16") for BF16, #near("quads") for QUADS, #near("nvfp4-full") for the full recipe, #near("centering") for score centering
and #near("sampler-alone") for the sampler alone, which narrowly collapses in #fallen("real-weights-limit", "sampler-alone") seeds. So the sampler alone is last here too, but three seeds decide nothing: it differs from BF16 by #effect("25a", "inconclusive").
