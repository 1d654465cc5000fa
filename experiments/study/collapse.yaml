# Nothing is injected. The learning rate is high on purpose, since a small model is unstable only near its limit.
# It is the rate at which `margins` told BF16 from the sampler alone, at the study scale. So it was chosen by their results.
question: Does a 4-bit sampler damage training where BF16 holds, and does score centering prevent that?
default: false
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
  - says: Its gap grows as it trains
    metric: logprob_gap
    reduce: slope
    arm: sampler-alone
    is: higher
    than: centering
  - says: Score centering, in place of importance weights, prevents the damage
    metric: eval_bf16
    reduce: last
    arm: centering
    is: higher
    healthy: bf16
    answers: true
figures:
  - {x: step, y: eval_bf16}
  - {x: step, y: eval_rollout}
