= Related work <related>

Some cures act on the loss. _Truncated importance weights_ multiply each token's gradient by the trainer's probability over the sampler's, up to 2. Our runs have them unless we say otherwise. _Score centering_ subtracts the mean gradient of the log-probability under the sampler, which a gap makes nonzero @centering.
FourSight drops responses with many improbable tokens, and keeps a few channels in BF16 @foursight. TRIAGE weighs down tokens whose update would widen the gap @triage.

Others act on the forward pass. MoeResQ gives both sides a residual @moeresq, TRACE makes the trainer round as the sampler did @trace, and QeRL trains adapters over frozen 4-bit weights @qerl. VeXact removes drift with shared kernels, as our _exact mode_ does @vexact.
Their evidence comes from models of 0.6 to 35 billion parameters. We train each in our own reading of it, but MoeResQ only as a residual on both sides.
