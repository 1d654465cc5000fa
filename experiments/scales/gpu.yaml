# The shallow testbed, for one NVIDIA GPU. docs/study.md says how it was chosen.
from: laptop
model: gpu-model
warm_start: {width: 128, layers: 4, heads: 4, experts: 8, expert_width: 64, top_k: 2, detours: 0.3, steps: 3000, batch: 128, tokens: 256}

seeds: 5
steps: 300
learning_rate: {adam: 1e-4}
eval_every: 100

for_this_model:
  task: {relay: true}
  max_response_tokens: 16
  outliers: 8  # injected, to match Granite's
  fused_norm: true  # without it, the two engines round almost exactly alike on a GPU
  learning_rate: {adam: 3e-4, sgd: 0.3}  # by the `learning-rate` experiment
  check_gradient_every: 10

device: cuda
workers: 16
seconds_per_step: 0.1
