question: At what response length does each recipe break?
default: false
arms:
  # A smaller batch and fewer evaluations, at every length, make 256 tokens affordable.
  bf16: {label: BF16, recipe: bf16, <<: &small {prompts_per_step: 8, eval_prompts: 512, eval_every: 0}}
  rollout-only: {label: NVFP4 sampler alone, recipe: nvfp4-rollout-only, <<: *small}
  baseline: {label: Symmetric W4A4, recipe: nvfp4-baseline, <<: *small}
  full: {label: Full NVFP4 recipe, recipe: nvfp4-full, <<: *small}
  quads: {label: QUADS, recipe: quads, <<: *small}
sweep:
  max_response_tokens: [16, 64, 256]
claims:
  - says: At 256 tokens, a W4A4 sampler with a BF16 trainer loses held-out reward
    <<: &final {metric: eval_rollout, reduce: last, than: bf16-max_response_tokens=256}
    arm: rollout-only-max_response_tokens=256
    is: lower
  - says: At 256 tokens, the full recipe matches BF16
    <<: *final
    arm: full-max_response_tokens=256
    is: equivalent
    margin: 0.02
  - says: At 256 tokens, QUADS matches BF16
    <<: *final
    arm: quads-max_response_tokens=256
    is: equivalent
    margin: 0.02
figures:
  - {x: max_response_tokens, y: eval_rollout, reduce: last}
