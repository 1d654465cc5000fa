# In `margins` the sampler alone always held at 8e-4 and always collapsed at 1e-3, where BF16 began to.
# This takes the rate between them, on seeds that no other experiment uses.
question: Just below BF16's limit, does a 4-bit sampler collapse, and do score centering and QUADS prevent that?
default: false
scales: [study]
first_seed: 200
baseline: sampler-alone
recipes:
  sampler-alone: {from: nvfp4-rollout-only, parts: &parts [experts, attention, kv_cache]}
arms:
  bf16: {<<: &between {steps: 150, learning_rate: 9e-4}, label: BF16, recipe: bf16}
  sampler-alone: {<<: *between, label: NVFP4 sampler alone, recipe: sampler-alone}
  centering: {<<: *between, label: Score centering alone, recipe: sampler-alone, score_centering: true, importance_sampling: off}
  quads: {<<: *between, label: QUADS, recipe: {from: quads, parts: *parts}}
claims:
  - &weights
    says: The sampler alone trains worse weights than BF16
    metric: eval_bf16
    reduce: last
    arm: sampler-alone
    is: lower
    than: bf16
    answers: true
  - {<<: *weights, says: Score centering lessens the damage, arm: centering, is: higher, than: sampler-alone, healthy: bf16}
  - {<<: *weights, says: QUADS lessens it, arm: quads, is: higher, than: sampler-alone, healthy: bf16}
figures:
  - {x: step, y: eval_bf16}
  - {x: step, y: eval_rollout}
