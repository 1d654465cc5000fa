# A narrow, deep model with long all-or-nothing episodes, and nothing injected. For one NVIDIA GPU.
model: study-dense-model
warm_start:
  {width: 64, layers: 8, heads: 2, experts: 0, expert_width: 256,
   detours: 0.25, slips: 0.002, steps: 9000, weight_decay: 0.1}
task: {from: paths, nodes: 512, edges: 3, legs: 3}
max_prompt_tokens: 4
max_response_tokens: 48

seeds: 8
steps: 400
learning_rate: {adam: 3e-4, sgd: 0.1}
eval_prompts: 1024
eval_every: 50
fused_norm: true  # as in real engines. Without it, the two round almost exactly alike

device: cuda
workers: 16
