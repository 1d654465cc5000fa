# The search of `margins`, over a weight sync every 2, 4, 8, 16, 32, 64 and 128 steps. It starts at 16.
# The learning rate is the highest of `learning-rate-limit` at which BF16 with current weights loses nothing.
question: At what interval between weight syncs does each recipe collapse, with attention and the KV cache in four bits too?
default: false
scales: [study]
seeds: {study: 5}
baseline: bf16-sync_every=16
recipes:
  sampler-alone: {from: nvfp4-rollout-only, parts: &parts [experts, attention, kv_cache]}
arms:
  bf16:
    <<: &short {steps: 150, learning_rate: 4.5e-4}
    label: BF16
    sweep: {sync_every: [16, 32, 64, 128]}
  sampler-alone:
    <<: *short
    label: Sampler alone
    recipe: sampler-alone
    sweep: {sync_every: [16, 32, 64, 128]}
  centering:
    <<: *short
    label: Score centering
    recipe: sampler-alone
    importance_sampling: off
    score_centering: true
    sweep: {sync_every: [8, 16]}
  centering-weighted:
    <<: *short
    label: Centering + weights
    recipe: sampler-alone
    score_centering: true
    sweep: {sync_every: [16, 32, 64, 128]}
  quads:
    <<: *short
    label: QUADS
    recipe: {from: quads, parts: *parts}
    sweep: {sync_every: [16, 32, 64, 128]}
  full:
    <<: *short
    label: Full recipe
    recipe: {from: nvfp4-full, parts: *parts}
    sweep: {sync_every: [16, 32, 64, 128]}
figures:
  - {x: sync_every, y: collapsed}
  - {x: sync_every, y: eval_bf16, reduce: last}
  - {x: sync_every, y: eval_rollout, reduce: last}
