#import "../facts.typ": *
#import "../layout.typ": *

#let models = ("granite-recipes", "smollm-recipes").map(probe)
#let rows = (
  "bf16": [BF16],
  "mxfp8": [MXFP8],
  "nvfp4-w4a16": [NVFP4 weights, BF16 activations],
  "nvfp4-mxfp8": [NVFP4 weights, MXFP8 activations],
  "nvfp4-rollout-only": [the sampler alone],
  "nvfp4-baseline": [symmetric W4A4],
  "nvfp4-full": [the full recipe],
  "symmetric-residual": [symmetric, with the residual],
  "asymmetric": [QUADS without the residual],
  "quads": [QUADS],
  "moeresq": [MoeResQ @moeresq],
)
#let cell(values) = {
  let centre = mean(values)
  let error = calc.sqrt(values.map(x => calc.pow(x - centre, 2)).sum() / (values.len() - 1) / values.len())
  [#fixed(centre, 3) ± #fixed(error, 3)]
}
#figure(
  ruled(
    ([Recipe], [Granite: error], [gap], [SmolLM2: error], [gap]),
    ..rows.pairs().map(((name, label)) => (
      label,
      ..models.map(model => named(model.recipes, name)).map(it => if it == none { ([], []) } else { (cell(it.error), cell(it.drifted.gap)) }),
    )),
  ),
  caption: [The recipes on the pretrained models, without training: means over #models.first().entropy.len() prompts, with one standard error. The error is the sampler's distance from BF16, and the gap its distance from its own trainer, under
    a drift of #percent(models.first().drift, digits: 1). Empty cells were not measured. The text's figures for the symmetric residual come from this probe, and its other gaps from one with #probe("granite").entropy.len() prompts.],
) <recipes>
