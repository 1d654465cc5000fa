# Every arm gets the same search, over the rates 5e-4, 6.3e-4, 8e-4, 1e-3, 1.25e-3, 1.6e-3 and 2e-3.
# It starts at 1e-3, and goes down if at least half of the seeds collapse there, or else up. It ends where that changes,
# or at the last rate. Each arm lists the rates that its search reached. The claims compare all arms at the first.
question: At what learning rate does each cure collapse, with attention and the KV cache in four bits too?
default: false
scales: [study]
seeds: {study: 5}
baseline: bf16-learning_rate=0.001
recipes:
  sampler-alone: {from: nvfp4-rollout-only, parts: &parts [experts, attention, kv_cache]}
  symmetric: {from: nvfp4-dequantized, parts: *parts}
  with-residual: {from: quads, parts: *parts}
  full: {from: nvfp4-full, parts: *parts}
  adapters: {from: qerl, parts: [experts, attention]}
arms:
  bf16:
    <<: &short {steps: 150}
    label: BF16
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  sampler-alone:
    <<: *short
    label: Sampler alone
    recipe: sampler-alone
    sweep: {learning_rate: [8e-4, 1e-3]}
  uncorrected:
    <<: *short
    label: No importance weights
    recipe: sampler-alone
    importance_sampling: off
    sweep: {learning_rate: [6.3e-4, 8e-4, 1e-3]}
  centering:
    <<: *short
    label: Score centering
    recipe: sampler-alone
    importance_sampling: off
    score_centering: true
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  asymmetric:
    <<: *short
    label: Asymmetric
    recipe: {from: with-residual, residual: 0}
    sweep: {learning_rate: [8e-4, 1e-3]}
  quads:
    <<: *short
    label: QUADS
    recipe: with-residual
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  symmetric:
    <<: *short
    label: Symmetric
    recipe: symmetric
    sweep: {learning_rate: [8e-4, 1e-3]}
  residual:
    <<: *short
    label: Symmetric + residual
    recipe: {from: symmetric, residual: 0.5}
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  full:
    <<: *short
    label: Full recipe
    recipe: full
    sweep: {learning_rate: [8e-4, 1e-3]}
  exact:
    <<: *short
    label: Full + exact mode
    recipe: full
    exact: true
    sweep: {learning_rate: [8e-4, 1e-3]}
  foursight:
    <<: *short
    label: FourSight
    recipe: {from: symmetric, bf16_channels: 8}  # its source keeps 64 of 2,048
    sequence_filter: true
    sweep: {learning_rate: [1e-3, 1.25e-3]}
  filter:
    <<: *short
    label: FourSight's filter
    recipe: symmetric
    sequence_filter: true
    sweep: {learning_rate: [8e-4, 1e-3]}
  channels:
    <<: *short
    label: FourSight's channels
    recipe: {from: symmetric, bf16_channels: 8}
    sweep: {learning_rate: [8e-4, 1e-3]}
  triage:
    <<: *short
    label: TRIAGE
    recipe: symmetric
    triage: true
    sweep: {learning_rate: [8e-4, 1e-3]}
  trace:
    <<: *short
    label: TRACE
    recipe: {from: symmetric, rounding_replay: 0.5}
    sweep: {learning_rate: [8e-4, 1e-3]}
  qerl:
    <<: *short
    label: QeRL
    recipe: adapters
    lora: true
    sweep: {learning_rate: [1e-3, 1.25e-3, 1.6e-3, 2e-3]}
claims:
  - &weights
    says: The sampler alone trains worse weights than BF16
    metric: eval_bf16
    reduce: last
    arm: sampler-alone-learning_rate=0.001
    is: lower
    than: bf16-learning_rate=0.001
  - {<<: *weights, says: Truncated importance weights lessen the damage,
     arm: sampler-alone-learning_rate=0.001, is: higher, than: uncorrected-learning_rate=0.001}
  - {<<: *weights, says: 'Score centering lessens it, against no correction',
     arm: centering-learning_rate=0.001, is: higher, than: uncorrected-learning_rate=0.001}
  - {<<: *weights, says: The full recipe lessens it,
     arm: full-learning_rate=0.001, is: higher, than: sampler-alone-learning_rate=0.001}
  - {<<: *weights, says: QUADS lessens it,
     arm: quads-learning_rate=0.001, is: higher, than: sampler-alone-learning_rate=0.001}
  - {<<: *weights, says: Exact engines help the full recipe,
     arm: exact-learning_rate=0.001, is: higher, than: full-learning_rate=0.001}
  - {<<: *weights, says: A trainer with BF16 activations does better than a symmetric one,
     arm: asymmetric-learning_rate=0.001, is: higher, than: symmetric-learning_rate=0.001}
  - {<<: *weights, says: The residual helps that trainer,
     arm: quads-learning_rate=0.001, is: higher, than: asymmetric-learning_rate=0.001}
  - {<<: *weights, says: The residual helps a symmetric trainer,
     arm: residual-learning_rate=0.001, is: higher, than: symmetric-learning_rate=0.001}
  - {<<: *weights, says: FourSight helps a symmetric trainer,
     arm: foursight-learning_rate=0.001, is: higher, than: symmetric-learning_rate=0.001}
  - {<<: *weights, says: TRIAGE helps it,
     arm: triage-learning_rate=0.001, is: higher, than: symmetric-learning_rate=0.001}
  - {<<: *weights, says: TRACE helps it,
     arm: trace-learning_rate=0.001, is: higher, than: symmetric-learning_rate=0.001}
figures:
  - {x: learning_rate, y: collapsed}
  - {x: learning_rate, y: eval_bf16, reduce: last}
  - {x: learning_rate, y: eval_rollout, reduce: last}
