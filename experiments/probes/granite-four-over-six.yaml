# Four-over-six alone, on each operand of Granite's sampler. The trainer stays in BF16, so the gap is the sampler's error.
model: ibm-granite/granite-3.1-1b-a400m-instruct
revision: 0da7a48b0276d500ce5922fd2b33944091fc6c09
data: gsm8k
system: Solve the problem.
prompts: 64
curve_prompts: 0
layer_prompts: 0
gradient_batches: 0

recipes:
  nvfp4-rollout-only:
  weights: {from: nvfp4-rollout-only, weights: &four-over-six {four_over_six: mse, fast: true}}
  activations: {from: nvfp4-rollout-only, activations: *four-over-six}
  both: {from: nvfp4-rollout-only, weights: *four-over-six, activations: *four-over-six}
