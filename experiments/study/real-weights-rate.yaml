# On BF16 alone and on a seed that no other experiment uses.
# `real-weights-limit` takes the highest of these rates at which BF16 does not collapse.
question: At what learning rate does a pretrained model collapse in BF16?
default: false
scales: [smollm]
first_seed: 100
arms:
  bf16:
    label: BF16
    steps: 25
    eval_prompts: 256
    sweep: {learning_rate: [4.5e-5, 1e-4]}
figures:
  - {x: learning_rate, y: eval_bf16, reduce: last}
