# At the learning rate that `real-weights-rate` chose. The runs are half as long as those of `real-weights`.
question: Near BF16's limit of learning rate, do four bits damage a pretrained model more?
default: false
scales: [smollm]
baseline: sampler-alone
seeds: {smollm: 3}
arms:
  bf16: {<<: &near-limit {learning_rate: 4.5e-5, steps: 25, eval_prompts: 256}, label: BF16, recipe: bf16}
  sampler-alone: {<<: *near-limit, label: NVFP4 sampler alone, recipe: nvfp4-rollout-only}
  nvfp4-full: {<<: *near-limit, label: Full NVFP4 recipe, recipe: nvfp4-full}
  quads: {<<: *near-limit, label: QUADS, recipe: quads}
  centering:
    <<: *near-limit
    label: Score centering alone
    recipe: nvfp4-rollout-only
    score_centering: true
    importance_sampling: off
claims:
  - &weights
    says: The sampler alone trains worse weights than BF16
    metric: eval_bf16
    reduce: last
    arm: sampler-alone
    is: lower
    than: bf16
    answers: true
  - {<<: *weights, says: The full recipe lessens the damage, arm: nvfp4-full, is: higher, than: sampler-alone, answers: false}
  - {<<: *weights, says: QUADS lessens it, arm: quads, is: higher, than: sampler-alone, answers: false}
  - {<<: *weights, says: Score centering lessens it, arm: centering, is: higher, than: sampler-alone, answers: false}
figures:
  - {x: step, y: eval_bf16}
  - {x: step, y: eval_rollout}
