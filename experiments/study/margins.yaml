# For the study scale. Every arm gets the same search, over rates that are 1.5 times apart. It starts at 1e-3, goes down while most
# seeds collapse and up while most hold, and ends when that changes. Each list holds the rates that its search has reached.
question: At what learning rate does each recipe collapse, with attention and the KV cache in four bits too?
default: false
seeds: {study: 5}
recipes:
  sampler-alone: {from: nvfp4-rollout-only, parts: &everything [experts, attention, kv_cache]}
  full: {from: nvfp4-full, parts: *everything}
  asymmetric: {from: quads, parts: *everything}
arms:
  bf16:
    label: BF16
    sweep: {learning_rate: [1e-3]}
  sampler-alone:
    label: NVFP4 sampler alone
    recipe: sampler-alone
    sweep: {learning_rate: [1e-3]}
  uncorrected:
    label: No importance weights
    recipe: sampler-alone
    importance_sampling: off
    sweep: {learning_rate: [1e-3]}
  centering:
    label: Score centering alone
    recipe: sampler-alone
    score_centering: true
    importance_sampling: off
    sweep: {learning_rate: [1e-3]}
  nvfp4-full:
    label: Full NVFP4 recipe
    recipe: full
    sweep: {learning_rate: [1e-3]}
  quads:
    label: QUADS
    recipe: asymmetric
    sweep: {learning_rate: [1e-3]}
  exact:
    label: Full recipe in exact mode
    recipe: full
    exact: true
    sweep: {learning_rate: [1e-3]}
figures:
  - {x: learning_rate, y: collapsed}
  - {x: learning_rate, y: eval_bf16, reduce: last}
  - {x: learning_rate, y: eval_rollout, reduce: last}
