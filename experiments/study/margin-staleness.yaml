question: At what interval between weight syncs does each recipe break?
default: false
arms:
  bf16: {recipe: bf16}
  rollout-only: {recipe: nvfp4-rollout-only}
  baseline: {recipe: nvfp4-baseline}
  full: {recipe: nvfp4-full}
  quads: {recipe: quads}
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
