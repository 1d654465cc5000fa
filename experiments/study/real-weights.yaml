# The claims are the order that the small model gave: the sampler alone comes last.
# Score centering was added later. In `margins`, no W4A4 cure is clearly better, and those that collapse as seldom cost more.
question: Do the recipes keep their order on a pretrained model?
default: false
scales: [smollm]
baseline: sampler-alone
seeds: {smollm: 3}
arms:
  bf16: {label: BF16, recipe: bf16}
  sampler-alone: {label: NVFP4 sampler alone, recipe: nvfp4-rollout-only}
  nvfp4-full: {label: Full NVFP4 recipe, recipe: nvfp4-full}
  quads: {label: QUADS, recipe: quads}
  centering: {label: Score centering alone, recipe: nvfp4-rollout-only, score_centering: true, importance_sampling: off}
claims:
  - &served
    says: Served in four bits, the sampler alone ends below BF16
    metric: eval_rollout
    reduce: last
    arm: sampler-alone
    is: lower
    than: bf16
  - {<<: *served, says: Its weights are worse in BF16 too, metric: eval_bf16}
  - {<<: *served, says: The full recipe ends above the sampler alone, arm: nvfp4-full, is: higher, than: sampler-alone, answers: true}
  - {<<: *served, says: QUADS ends above the sampler alone, arm: quads, is: higher, than: sampler-alone, answers: true}
  - {says: QUADS has a narrower gap than the full recipe, metric: logprob_gap, arm: quads, is: lower, than: nvfp4-full}
  - {<<: *served, says: Score centering ends above the sampler alone, arm: centering, is: higher, than: sampler-alone}
figures:
  - {x: step, y: eval_bf16}
  - {x: step, y: eval_rollout}
