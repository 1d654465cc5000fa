# The same testbed as a mixture of experts with a shared expert.
from: study-dense
model: study-model
warm_start:
  {width: 64, layers: 8, heads: 2, experts: 8, expert_width: 96, top_k: 2,
   detours: 0.25, slips: 0.002, steps: 9000, weight_decay: 0.1}
routing_replay: true
learning_rate: {adam: 1.3e-4, sgd: 0.1}  # the best of `learning-rate-limit`
workers: 16
