question: At what interval between weight syncs does each recipe break?
default: false
arms:
  bf16: {label: BF16, recipe: bf16}
  rollout-only: {label: NVFP4 sampler alone, recipe: nvfp4-rollout-only}
  baseline: {label: Symmetric W4A4, recipe: nvfp4-baseline}
  full: {label: Full NVFP4 recipe, recipe: nvfp4-full}
  quads: {label: QUADS, recipe: quads}
sweep:
  sync_every: [1, 8, 32, 128]
claims:
  - says: With a sync every 32 steps, a W4A4 sampler leaves the trainer's weights worse than a BF16 sampler does
    metric: eval_bf16
    reduce: last
    arm: rollout-only-sync_every=32
    is: lower
    than: bf16-sync_every=32
figures:
  - {x: sync_every, y: eval_rollout, reduce: last}
