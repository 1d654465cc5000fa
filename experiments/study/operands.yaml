# At the learning rate of `collapse`. The trainer stays in BF16.
question: Which operand of a 4-bit sampler damages training, the weights or the activations?
default: false
scales: [study]
recipes:
  weights: {from: nvfp4-rollout-only, parts: &matmuls [experts, attention], activations: bf16}
  activations: {from: nvfp4-rollout-only, parts: *matmuls, weights: bf16}
arms:
  bf16: {label: BF16, recipe: bf16, learning_rate: &high {adam: 8.2e-4}}
  weights: {label: NVFP4 weights alone, recipe: weights, learning_rate: *high}
  activations: {label: NVFP4 activations alone, recipe: activations, learning_rate: *high}
claims:
  - says: Quantized activations damage training more than quantized weights
    metric: eval_bf16
    reduce: last
    arm: activations
    is: lower
    than: weights
    answers: true
