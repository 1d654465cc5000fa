# The simulator is fitted to the arms that have one cause of mismatch: those in BF16, and those that sync at every
# step. The six that are both quantized and stale are held out. It predicts their gap as the root of the summed
# squares of the two causes, and their final reward from that gap. docs/simulator.md gives its error on them.
question: Do staleness and quantization error add up to a collapse?
default: false
arms:
  bf16:
    label: BF16
    sweep: {sync_every: [1, 8, 16, 32]}
  bf16-uncorrected:
    label: BF16 uncorrected
    importance_sampling: off
    sweep: {sync_every: [8, 16, 32]}
  rollout-only:
    label: NVFP4 sampler alone
    recipe: nvfp4-rollout-only
    sweep: {sync_every: [1, 8, 32]}
  rollout-only-uncorrected:
    label: Sampler alone uncorrected
    recipe: nvfp4-rollout-only
    importance_sampling: off
    sweep: {sync_every: [1, 8, 32]}
  full:
    label: Full NVFP4 recipe
    recipe: nvfp4-full
    sweep: {sync_every: [1, 4]}
  mxfp8-uncorrected:
    label: MXFP8 uncorrected
    recipe: mxfp8
    importance_sampling: off
    sweep: {sync_every: [16]}
claims:
  - says: Quantization error adds to the gap of a stale sampler
    metric: logprob_gap
    arm: rollout-only-sync_every=8
    is: higher
    than: bf16-sync_every=8
  - says: Without importance sampling, staleness lowers the final reward
    metric: eval_bf16
    reduce: last
    arm: bf16-uncorrected-sync_every=32
    is: lower
    than: bf16-sync_every=1
  - says: Quantization error on top of that staleness lowers it further
    metric: eval_bf16
    reduce: last
    arm: rollout-only-uncorrected-sync_every=32
    is: lower
    than: bf16-uncorrected-sync_every=32
  - says: Truncated importance sampling wins back reward that staleness costs
    metric: eval_bf16
    reduce: last
    arm: bf16-sync_every=32
    is: higher
    than: bf16-uncorrected-sync_every=32
    healthy: bf16-sync_every=1
figures:
  - {x: sync_every, y: logprob_gap}
  - {x: sync_every, y: eval_bf16, reduce: last}
