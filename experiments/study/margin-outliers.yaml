# Outliers change nothing in BF16, so one arm stands for it.
question: At what size of injected outliers does each recipe break?
default: false
arms:
  bf16: {label: BF16, recipe: bf16}
  rollout-only: {label: NVFP4 sampler alone, recipe: nvfp4-rollout-only, sweep: &sizes {outliers: [8, 16, 32]}}
  baseline: {label: Symmetric W4A4, recipe: nvfp4-baseline, sweep: *sizes}
  full: {label: Full NVFP4 recipe, recipe: nvfp4-full, sweep: *sizes}
  quads: {label: QUADS, recipe: quads, sweep: *sizes}
claims:
  - says: With outliers of x16, a W4A4 sampler with a BF16 trainer loses held-out reward
    <<: &final {metric: eval_rollout, reduce: last}
    arm: rollout-only-outliers=16
    is: lower
  - says: With outliers of x16, QUADS earns more than the full recipe
    <<: *final
    arm: quads-outliers=16
    is: higher
    than: full-outliers=16
  - says: With outliers of x16, the naive backward pass has more gradient spikes than BF16
    metric: grad_norm
    reduce: spikes
    arm: baseline-outliers=16
    is: higher
figures:
  - {x: outliers, y: eval_rollout, reduce: last}
