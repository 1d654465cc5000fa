question: Does the dequantized backward pass calm the gradient of NVFP4 training?
baseline: naive
seeds: {gpu: 20, study: 20}  # spikes are rare
arms:
  bf16:
    label: BF16
    recipe: bf16
  naive:
    label: NVFP4, naive backward
    recipe: nvfp4-baseline
  dequantized:
    label: NVFP4, dequantized backward
    recipe: nvfp4-dequantized
claims:
  - says: A backward pass that ignores quantization causes gradient spikes
    metric: grad_norm
    reduce: spikes
    arm: naive
    is: higher
    than: bf16
  - says: The dequantized backward pass removes those spikes
    answers: true
    metric: grad_norm
    reduce: spikes
    arm: dequantized
    is: lower
    than: naive
    healthy: bf16
  - says: The dequantized backward pass lowers the largest gradient norm
    answers: true
    metric: grad_norm
    reduce: max
    arm: dequantized
    is: lower
    than: naive
  - says: With it, training keeps the reward of BF16
    metric: reward
    arm: dequantized
    is: equivalent
    than: bf16
    margin: 0.02
  - says: The dequantized backward pass keeps the gradient nearer to BF16's
    metric: gradient_error
    arm: dequantized
    is: lower
    than: naive
    steps: [1, 1]  # where all arms still have the same weights
    scales: [laptop]
