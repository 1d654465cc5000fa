# The searches of `margins` have too few seeds to rank the cures. This gives each 16 that no other experiment uses,
# at the rate of `collapse-fresh`, whose three claims it therefore tests again.
question: Just below BF16's limit, and with attention and the KV cache in four bits too, which cures train better weights?
default: false
scales: [study]
seeds: {study: 16}
first_seed: 300
recipes:
  sampler-alone: {from: nvfp4-rollout-only, parts: &parts [experts, attention, kv_cache]}
  symmetric: {from: nvfp4-dequantized, parts: *parts}
  with-residual: {from: quads, parts: *parts}
  full: {from: nvfp4-full, parts: *parts}
arms:
  bf16: {<<: &near {steps: 150, learning_rate: 9e-4}, label: BF16}
  uncorrected: {<<: *near, label: No importance weights, recipe: sampler-alone, importance_sampling: off}
  sampler-alone: {<<: *near, label: Sampler alone, recipe: sampler-alone}
  centering: {<<: *near, label: Score centering, recipe: sampler-alone, score_centering: true, importance_sampling: off}
  centering-weighted: {<<: *near, label: Centering + weights, recipe: sampler-alone, score_centering: true}
  asymmetric: {<<: *near, label: Asymmetric, recipe: {from: with-residual, residual: 0}}
  quads: {<<: *near, label: QUADS, recipe: with-residual}
  symmetric: {<<: *near, label: Symmetric, recipe: symmetric}
  residual: {<<: *near, label: Symmetric + residual, recipe: {from: symmetric, residual: 0.5}}
  full: {<<: *near, label: Full recipe, recipe: full}
  exact: {<<: *near, label: Full + exact mode, recipe: full, exact: true}
  foursight: {<<: *near, label: FourSight, recipe: {from: symmetric, bf16_channels: 8}, sequence_filter: true}
  triage: {<<: *near, label: TRIAGE, recipe: symmetric, triage: true}
  trace: {<<: *near, label: TRACE, recipe: {from: symmetric, rounding_replay: 0.5}}
claims:
  - &weights
    says: The sampler alone trains worse weights than BF16
    metric: eval_bf16
    reduce: last
    arm: sampler-alone
    is: lower
    than: bf16
  - {<<: *weights, says: Truncated importance weights lessen the damage, is: higher, than: uncorrected}
  - {<<: *weights, says: Score centering does better in their place, arm: centering, is: higher, than: sampler-alone}
  - {<<: *weights, says: Score centering adds to them, arm: centering-weighted, is: higher, than: sampler-alone}
  - {<<: *weights, says: QUADS does better than the sampler alone, arm: quads, is: higher, than: sampler-alone}
  - {<<: *weights, says: The full recipe does better than the sampler alone, arm: full, is: higher, than: sampler-alone}
  - {<<: *weights, says: QUADS does better than the full recipe, arm: quads, is: higher, than: full}
  - {<<: *weights, says: A trainer with BF16 activations does better than a symmetric one, arm: asymmetric, is: higher, than: symmetric}
  - {<<: *weights, says: It still does with the residual in both, arm: quads, is: higher, than: residual}
  - {<<: *weights, says: The residual helps the trainer with BF16 activations, arm: quads, is: higher, than: asymmetric}
  - {<<: *weights, says: The residual helps a symmetric trainer, arm: residual, is: higher, than: symmetric}
  - {<<: *weights, says: Exact engines help the full recipe, arm: exact, is: higher, than: full}
  - {<<: *weights, says: FourSight helps a symmetric trainer, arm: foursight, is: higher, than: symmetric}
  - {<<: *weights, says: TRIAGE helps it, arm: triage, is: higher, than: symmetric}
  - {<<: *weights, says: TRACE helps it, arm: trace, is: higher, than: symmetric}
