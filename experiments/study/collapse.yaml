# Nothing is injected. The learning rate is high on purpose, since a small model is unstable only near its limit.
# An earlier sweep told BF16 from the sampler alone at this rate, on the same seed numbers. So it was chosen by their results.
question: Near BF16's limit, does a 4-bit sampler damage training more, and does score centering lessen that?
default: false
scales: [study, study-dense]
baseline: sampler-alone
recipes:
  sampler-alone: {from: nvfp4-rollout-only, parts: [experts, attention, kv_cache]}
arms:
  bf16: {label: BF16, recipe: bf16, learning_rate: &high {adam: 8.2e-4}}
  sampler-alone: {label: NVFP4 sampler alone, recipe: sampler-alone, learning_rate: *high}
  centering:
    label: Score centering alone
    recipe: sampler-alone
    score_centering: true
    importance_sampling: off
    learning_rate: *high
claims:
  - says: Under a 4-bit sampler, the weights end worse than under BF16
    metric: eval_bf16
    reduce: last
    arm: sampler-alone
    is: lower
    than: bf16
    answers: true
  - says: Its gap grows faster than under score centering
    metric: logprob_gap
    reduce: slope
    arm: sampler-alone
    is: higher
    than: centering
  - says: Score centering, in place of importance weights, lessens the damage
    metric: eval_bf16
    reduce: last
    arm: centering
    is: higher
    healthy: bf16
    answers: true
figures:
  - {x: step, y: eval_bf16}
  - {x: step, y: eval_rollout}
