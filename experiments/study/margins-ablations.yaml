# The arms that the five ablations train with Adam, under the search of `margins`.
question: Do the fixes of the five ablations raise the learning rate at which a run collapses?
default: false
scales: [study]
baseline: bf16-learning_rate=0.001
arms:
  bf16:
    <<: &short {steps: 150}
    label: BF16
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  naive:
    <<: *short
    label: Naive backward
    recipe: nvfp4-baseline
    sweep: {learning_rate: [8e-4, 1e-3]}
  dequantized:
    <<: *short
    label: Dequantized backward
    recipe: nvfp4-dequantized
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  weights:
    <<: *short
    label: 4/6 on weights
    recipe: {from: nvfp4-dequantized, weights: &four-over-six {four_over_six: mse, fast: true}}
    sweep: {learning_rate: [8e-4, 1e-3]}
  activations:
    <<: *short
    label: 4/6 on activations
    recipe: {from: nvfp4-dequantized, activations: *four-over-six}
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  both:
    <<: *short
    label: 4/6 on both
    recipe: {from: nvfp4-dequantized, weights: *four-over-six, activations: *four-over-six}
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  shared-bf16:
    <<: *short
    label: BF16 shared experts
    recipe: {from: nvfp4-dequantized, shared_experts: bf16}
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  last-bf16:
    <<: *short
    label: BF16 last layers
    recipe: {from: nvfp4-dequantized, bf16_last: 0.15}
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  both-bf16:
    <<: *short
    label: BF16 shared and last
    recipe: {from: nvfp4-dequantized, shared_experts: bf16, bf16_last: 0.15}
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  mxfp8:
    <<: *short
    label: MXFP8 quantized
    recipe: mxfp8
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  mxfp8-naive:
    <<: *short
    label: MXFP8 naive
    recipe: {from: mxfp8, backward: high_precision}
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  mxfp8-dequantized:
    <<: *short
    label: MXFP8 dequantized
    recipe: {from: mxfp8, backward: dequantized}
    sweep: {learning_rate: [1e-3, 1.25e-3]}
claims:
  - &weights
    says: NVFP4 with no fix trains worse weights than BF16
    metric: eval_bf16
    reduce: last
    arm: naive-learning_rate=0.001
    is: lower
    than: bf16-learning_rate=0.001
  - {<<: *weights, says: The dequantized backward pass lessens the damage,
     arm: dequantized-learning_rate=0.001, is: higher, than: naive-learning_rate=0.001}
  - {<<: *weights, says: Four-over-six lessens it,
     arm: both-learning_rate=0.001, is: higher, than: dequantized-learning_rate=0.001}
  - {<<: *weights, says: Shared experts and last layers in BF16 lessen it,
     arm: both-bf16-learning_rate=0.001, is: higher, than: dequantized-learning_rate=0.001}
  - {<<: *weights, says: In MXFP8 the dequantized backward pass trains better weights than the quantized one,
     arm: mxfp8-dequantized-learning_rate=0.001, is: higher, than: mxfp8-learning_rate=0.001}
figures:
  - {x: learning_rate, y: collapsed}
  - {x: learning_rate, y: eval_bf16, reduce: last}
  - {x: learning_rate, y: eval_rollout, reduce: last}
