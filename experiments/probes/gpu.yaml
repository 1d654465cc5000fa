# The published probe of the gpu scale's model, with that scale's injected outliers. It needs no GPU and no network.
model: ../scales/gpu-model
outliers: 8
max_tokens: 16
prompts: 256
drifts: [1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.1, 1]
curve_prompts: 256
layer_prompts: 128
gradient_batches: 16
gradient_batch_prompts: 16

recipes:
  bf16:
  nvfp4-rollout-only:
  nvfp4-baseline:
  nvfp4-dequantized:
  nvfp4-full:
  asymmetric: {from: quads, residual: 0}
  quads:
curves: [bf16, nvfp4-baseline, asymmetric, quads]
focus: nvfp4-baseline
gradients: [nvfp4-baseline, nvfp4-dequantized]
