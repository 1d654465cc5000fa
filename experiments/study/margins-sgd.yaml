# The search of `margins`, over the rates 0.125, 0.16, 0.2, 0.25, 0.32, 0.4 and 0.5. It starts at 0.25.
question: Under SGD, does the dequantized backward pass collapse at a lower learning rate than the naive one?
default: false
scales: [study]
baseline: bf16-learning_rate=0.25
arms:
  bf16:
    <<: &short {steps: 150, optimizer: sgd}
    label: BF16
    sweep: {learning_rate: [0.25, 0.32]}
  naive:
    <<: *short
    label: Naive backward
    recipe: nvfp4-baseline
    sweep: {learning_rate: [0.25, 0.32, 0.4, 0.5]}
  dequantized:
    <<: *short
    label: Dequantized backward
    recipe: nvfp4-dequantized
    sweep: {learning_rate: [0.25, 0.32, 0.4, 0.5]}
claims:
  - &weights
    says: NVFP4 with no fix trains worse weights than BF16
    metric: eval_bf16
    reduce: last
    arm: naive-learning_rate=0.25
    is: lower
    than: bf16-learning_rate=0.25
  - {<<: *weights, says: The dequantized backward pass trains worse weights than the naive one,
     arm: dequantized-learning_rate=0.25, is: lower, than: naive-learning_rate=0.25}
figures:
  - {x: learning_rate, y: collapsed}
  - {x: learning_rate, y: eval_bf16, reduce: last}
  - {x: learning_rate, y: eval_rollout, reduce: last}
