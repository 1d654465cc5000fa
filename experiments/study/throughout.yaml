question: At BF16's best learning rate, what do four bits cost if attention and the KV cache have them too?
default: false
scales: [study]
recipes:
  sampler-alone: {from: nvfp4-rollout-only, parts: &parts [experts, attention, kv_cache]}
arms:
  bf16: {label: BF16}
  uncorrected: {label: No importance weights, recipe: sampler-alone, importance_sampling: off}
  sampler-alone: {label: Sampler alone, recipe: sampler-alone}
  centering: {label: Score centering, recipe: sampler-alone, score_centering: true, importance_sampling: off}
  quads: {label: QUADS, recipe: {from: quads, parts: *parts}}
  full: {label: Full recipe, recipe: {from: nvfp4-full, parts: *parts}}
claims:
  - &weights
    says: The sampler alone trains worse weights than BF16
    metric: eval_bf16
    reduce: last
    arm: sampler-alone
    is: lower
    than: bf16
  - {<<: *weights, says: Truncated importance weights lessen the damage, is: higher, than: uncorrected}
  - {<<: *weights, says: Score centering does better in their place, arm: centering, is: higher, than: sampler-alone}
  - {<<: *weights, says: QUADS trains better weights than the full recipe, arm: quads, is: higher, than: full}
  - {<<: *weights, says: QUADS serves a higher pass@1 than the full recipe, metric: eval_rollout, arm: quads, is: higher, than: full}
