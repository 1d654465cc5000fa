# For the study scale. Every arm gets the same rates. BF16 and the sampler alone both held at the lowest and both collapsed at the
# highest, so the middle one was added after their results were known. An arm that never changes gets a bound in place of a margin.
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
    sweep: &rates {learning_rate: [6.7e-4, 8.2e-4, 1e-3]}
  sampler-alone:
    label: NVFP4 sampler alone
    recipe: sampler-alone
    sweep: *rates
  uncorrected:
    label: No importance weights
    recipe: sampler-alone
    importance_sampling: off
    sweep: *rates
  centering:
    label: Score centering alone
    recipe: sampler-alone
    score_centering: true
    importance_sampling: off
    sweep: *rates
  nvfp4-full:
    label: Full NVFP4 recipe
    recipe: full
    sweep: *rates
  quads:
    label: QUADS
    recipe: asymmetric
    sweep: *rates
  exact:
    label: Full recipe in exact mode
    recipe: full
    exact: true
    sweep: *rates
figures:
  - {x: learning_rate, y: collapsed}
  - {x: learning_rate, y: eval_bf16, reduce: last}
  - {x: learning_rate, y: eval_rollout, reduce: last}
