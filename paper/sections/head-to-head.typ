#import "../facts.typ": *
#import "../layout.typ": *

#let cure(name) = arm("head-to-head", name)
#let row(name, label) = (label, str(cure(name).collapsed), fixed(cure(name).eval_bf16, 2), fixed(cure(name).eval_rollout, 2), fixed(cure(name).logprob_gap, 2))
#let half(..rows) = ruled(([Arm], [Fell], [in BF16], [served], [gap]), ..rows.pos())
#figure(
  grid(
    columns: 2,
    gutter: 1em,
    half(
      row("bf16", [BF16]),
      row("sampler-alone", [Sampler alone]),
      row("uncorrected", [#h(0.8em) no weights]),
      row("centering", [#h(0.8em) centering, no weights]),
      row("centering-weighted", [#h(0.8em) centering and weights]),
      row("asymmetric", [Asymmetric]),
      row("quads", [#h(0.8em) residual (QUADS)]),
    ),
    half(
      row("symmetric", [Symmetric]),
      row("residual", [#h(0.8em) residual]),
      row("foursight", [#h(0.8em) FourSight]),
      row("triage", [#h(0.8em) TRIAGE]),
      row("trace", [#h(0.8em) TRACE]),
      row("full", [Full recipe]),
      row("exact", [#h(0.8em) exact mode]),
    ),
  ),
  placement: auto,
  caption: [The cures in four bits throughout, after 150 steps at $9 times 10^(-4)$: how many of #cure("bf16").seeds seeds collapsed, the final pass\@1 in BF16 and as served, and the mean gap. An indented arm changes the plain one above it.
    "Weights" are the importance weights. The asymmetric trainer is W4A16, and symmetric arms have the dequantized backward pass.],
) <cures>

#given(cure("bf16").collapsed == 0 and cure("quads").collapsed == 0)
To tell the cures apart, we declared #facts.answers.keys().filter(key => key.starts-with("26")).len() comparisons of final pass\@1 in BF16, and ran them at the same rate on #cure("bf16").seeds further seeds (@cures). The collapse repeats: the sampler alone falls in #fallen("head-to-head", "sampler-alone") seeds, and BF16 in none.
*The residual helps, with symmetry or without.* It gains #effect("26j", "supported") for an asymmetric trainer, and #effect("26k", "supported") for a symmetric one. Asymmetry itself gains only #effect("26h", "inconclusive"), or #effect("26i", "inconclusive") with the residual.
*Both published recipes help.* Over the sampler alone, QUADS gains #effect("26e", "supported") and the full recipe #effect("26f", "supported"). Against BF16, QUADS then differs by #contrast("head-to-head", "quads", "bf16", "eval_bf16", "unclear"), and the full recipe still by #contrast("head-to-head", "full", "bf16", "eval_bf16", "lower"). QUADS's lead over it, of #effect("26g", "inconclusive"), does not survive our adjustment for multiple tests.
FourSight's gain over symmetric W4A4 does, at #effect("26m", "supported"), but not TRACE's or TRIAGE's, nor exact mode's over the full recipe#given-all("inconclusive", "26l", "26n", "26o").
Score centering gains #effect("26c", "supported") in place of the importance weights, but #effect("26d", "inconclusive") together with them, which we cannot explain.
