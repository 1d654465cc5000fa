question: How much injected engine drift does it take for the symmetric recipe to lose?
default: false
# A gap is settled within a few steps, so these runs are short. `exact` has the long ones.
arms:
  bf16: {label: BF16, recipe: bf16, <<: &short {exact: true, steps: 5, eval_prompts: 0}}
  symmetric: {label: Symmetric W4A4, recipe: nvfp4-dequantized, <<: *short}
  asymmetric: {label: Asymmetric with no residual, recipe: {from: quads, residual: 0}, <<: *short}
  quads: {label: QUADS, recipe: quads, <<: *short}
sweep:
  drift: [0, 0.0001, 0.01, 0.1, 1]
claims:
  - says: Drift widens the gap more under symmetric W4A4 than under BF16
    metric: logprob_gap
    arm: symmetric-drift=0.01
    is: higher
    than: bf16-drift=0.01
  - says: With little drift, the symmetric recipe has a narrower gap than QUADS
    metric: logprob_gap
    arm: symmetric-drift=0.0001
    is: lower
    than: quads-drift=0.0001
  - says: With the most drift, it has a wider gap than QUADS
    metric: logprob_gap
    arm: symmetric-drift=1
    is: higher
    than: quads-drift=1
  - says: With the most drift, it has a wider gap than a W4A16 trainer alone
    metric: logprob_gap
    arm: symmetric-drift=1
    is: higher
    than: asymmetric-drift=1
figures:
  - {x: drift, y: logprob_gap}
