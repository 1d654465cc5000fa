# The five ablations on a pretrained MoE, for one GPU of 80 GB. It has run only with random weights: see docs/scales.md.
model: ibm-granite/granite-3.1-1b-a400m-instruct
revision: 0da7a48b0276d500ce5922fd2b33944091fc6c09
task: gsm8k
max_prompt_tokens: 192
max_response_tokens: 256

seeds: 3
steps: 200
prompts_per_step: 32
samples_per_prompt: 8
micro_batch: auto
learning_rate: {adam: 1e-6, sgd: 1e-3}  # Adam's is the published recipe's, and SGD's is a guess
fused_norm: true  # as in a serving engine
eval_prompts: 256
eval_every: 50

device: cuda
seconds_per_step: 3.6
