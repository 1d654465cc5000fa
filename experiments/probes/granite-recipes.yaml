# Every built-in forward pass that a probe can measure, on a pretrained MoE. nvfp4-dequantized has the baseline's.
model: ibm-granite/granite-3.1-1b-a400m-instruct
revision: 0da7a48b0276d500ce5922fd2b33944091fc6c09
data: gsm8k
system: Solve the problem.
prompts: 32
curve_prompts: 0
layer_prompts: 0
gradient_batches: 0

recipes:
  bf16:
  fp8:
  mxfp8:
  nvfp4-w4a16:
  int4-w4a16:
  qerl:
  nvfp4-mxfp8:
  mxfp4-mxfp8:
  nvfp4-rollout-only:
  nvfp4-baseline:
  nvfp4-full:
  nvfp4-pretraining:
  nemo-rl:
  thinking-machines:
  quads:
  moeresq:
  # Symmetry crossed with the residual: these two, nvfp4-baseline and quads.
  asymmetric: {from: quads, residual: 0}
  symmetric-residual: {from: quads, trainer: same}
  first-in-bf16: {from: nvfp4-baseline, rules: [{where: {layers: first 15%}, weights: bf16, activations: bf16}]}
