# Every backward pass on Granite, over more batches than `granite` takes, and on other prompts.
model: ibm-granite/granite-3.1-1b-a400m-instruct
revision: 0da7a48b0276d500ce5922fd2b33944091fc6c09
data: gsm8k
system: Solve the problem.
seed: 1
prompts: 48
curve_prompts: 0
layer_prompts: 0
gradient_batches: 24

recipes:
  nvfp4-baseline:
  nvfp4-dequantized:
  nvfp4-pretraining:
  mxfp8:
  mxfp8-high-precision: {from: mxfp8, backward: high_precision}
  mxfp8-dequantized: {from: mxfp8, backward: dequantized}
gradients: [nvfp4-baseline, nvfp4-dequantized, nvfp4-pretraining, mxfp8, mxfp8-high-precision, mxfp8-dequantized]
