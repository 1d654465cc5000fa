= Formats and recipes

NVFP4 stores a value as one of $plus.minus {0, 0.5, 1, 1.5, 2, 3, 4, 6}$. Each block of 16 values has an 8-bit scale, and a tensor,
or one token's row, has a 32-bit one. W4A4 means that a matmul's weights and activations are both in NVFP4, and W4A16 that the activations
stay in BF16. MXFP8 is an 8-bit format with blocks of 32. Unless we say otherwise, only the experts of a mixture of experts (MoE) are
quantized, or the MLPs of a dense model.

In RL one engine, the _sampler_, draws responses. Another, the _trainer_, scores them and takes the gradient. The _gap_ is the
mean of $|log p_"trainer" - log p_"sampler"|$ over the sampled tokens, and a policy gradient assumes that it is zero. It opens when
the two are quantized differently, when the sampler's weights are stale, or when the engines _drift_: kernels that sum in different
orders round differently. We compare four recipes with BF16.

- *The sampler alone* is W4A4, beside a BF16 trainer.
- *Symmetric W4A4* quantizes both sides alike. Its _naive_ backward pass uses the unquantized operands.
- *The full recipe* @bitter adds three fixes to that. The _dequantized backward pass_ uses the operands that the forward pass saw.
  _Four-over-six_ lets each block map its largest value to 4 in place of 6, if that errs less. And the shared experts and the last 15% of the
  layers stay in BF16.
- *QUADS* @quads is _asymmetric_, with a W4A16 trainer. Its W4A4 sampler quantizes the error of the worst half of the channels again, and adds that
  _residual_. We read only summaries of it, and take a channel to be a block of 16, which each token chooses for itself.
