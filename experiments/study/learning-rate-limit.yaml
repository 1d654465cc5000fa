# On BF16 alone and on seeds that no other experiment uses. It chooses their learning rates: the best score.
question: At what learning rate does BF16 learn best, and at what rate does it collapse?
default: false
scales: [study, study-dense]
seeds: {study: 2, study-dense: 2}
first_seed: 100
arms:
  adam:
    label: BF16 with Adam
    sweep: {learning_rate: [9e-5, 1.3e-4, 2e-4, 3e-4, 4.5e-4, 6.7e-4, 1e-3]}
  sgd:
    label: BF16 with SGD
    optimizer: sgd
    sweep: {learning_rate: [0.05, 0.1, 0.2, 0.4, 0.8]}
figures:
  - {x: learning_rate, y: eval_bf16, reduce: last}
  - {x: learning_rate, y: collapsed}
