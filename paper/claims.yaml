# The published claims, and the evidence that answers each. No verdict stands here: `nvfp4-rl paper` computes them.
#
#   experiment, claim    that experiment's nth claim, at the largest scale that is published, or as SCALE/NAME
#   experiment, metric   a claim that it did not declare, with the keys of one. Its verdict is marked exploratory
#   file, arm, than      two paired lists of a stored measurement; a path picks from a list by name
#   file, figure, than   a benchmark's figure against a bound
#
# 4BL is "The 4-bitter Lesson". Its companion is the post about Miles in sources.yaml.
# `basis` says whether the source measured the claim, or only argued it. A statement that no source makes in this form is ours.
# `failure` marks one that the source saw at its own scale. If our runs do not show it, it is not testable here.
claims:
  1a:
    says: A backward pass that ignores quantization causes gradient spikes
    <<: &4bl {source: 4BL, basis: measured}
    failure: true
    evidence: {experiment: backward, claim: 1}
  1b:
    says: The dequantized backward pass makes the large ones rarer
    <<: *4bl
    evidence: {experiment: backward, claim: 2}
  1bs: {<<: &shallow {says: "The same, on the shallow testbed", source: ours}, evidence: {experiment: gpu/backward, claim: 2}}
  1c:
    says: On the same batch, it lowers the peak of the gradient norm over BF16's
    <<: &ours {source: ours, basis: ""}
    evidence: {experiment: same-batch, claim: 1}
  1d:
    says: With outliers of x16, the naive backward pass causes spikes
    <<: *ours
    evidence: {experiment: margin-outliers, claim: 3}
  1e:
    says: The dequantized backward pass lowers the largest gradient norm
    <<: *ours
    evidence: {experiment: backward, claim: 3}
  1es: {<<: *shallow, evidence: {experiment: gpu/backward, claim: 3}}
  1f:
    says: With it alone, symmetric W4A4 keeps the reward of BF16
    <<: *ours
    evidence: {experiment: backward, claim: 4}
  1fs: {<<: *shallow, evidence: {experiment: gpu/backward, claim: 4}}
  1g:
    says: On the deep testbed, the naive backward pass spikes more often than BF16
    <<: *ours
    evidence: {experiment: backward, claim: 1}
  1gs: {<<: *shallow, evidence: {experiment: gpu/backward, claim: 1}}
  1h:
    says: The naive backward pass still tracks the reward of BF16
    <<: *4bl
    evidence: {experiment: backward, metric: reward, arm: naive, than: bf16, <<: &matches {is: equivalent, margin: 0.02}}
  1i:
    says: The two backward passes have the same gap, within 10%
    <<: &companion {source: the companion of 4BL, basis: measured}
    evidence: {experiment: backward, metric: logprob_gap, arm: dequantized, is: equivalent, margin: 0.1, than: naive}
  2a:
    says: The dequantized backward pass has less bias, taken against BF16's gradient
    <<: *ours
    evidence:
      <<: &gradients {file: probes/granite-gradients.json, unit: batches, by: difference}
      metric: squared bias
      arm: gradients/recipes/nvfp4-dequantized/against_bf16/squared_bias
      is: lower
      than: gradients/recipes/nvfp4-baseline/against_bf16/squared_bias
  2b:
    says: It has more variance
    <<: &argued {source: 4BL, basis: argued}
    evidence:
      <<: *gradients
      metric: variance
      arm: gradients/recipes/nvfp4-dequantized/against_bf16/variance
      is: higher
      than: gradients/recipes/nvfp4-baseline/against_bf16/variance
  2c:
    says: SGD exposes that variance, as a larger gradient norm
    <<: *ours
    evidence: {experiment: optimizer, claim: 1}
  2cs: {<<: *shallow, evidence: {experiment: gpu/optimizer, claim: 1}}
  2d:
    says: "Adam absorbs it: the two backward passes earn the same reward"
    <<: *companion
    evidence: {experiment: optimizer, claim: 2}
  2ds: {<<: *shallow, evidence: {experiment: gpu/optimizer, claim: 2}}
  2e:
    says: Along a run, its gradient is nearer to BF16's on the same batch
    <<: *ours
    evidence: {experiment: same-batch, claim: 2}
  2f:
    says: With SGD, it learns faster than the naive pass
    <<: *4bl
    evidence: {<<: &sgd {experiment: optimizer, arm: sgd-dequantized, is: higher, than: sgd-naive}, metric: reward, steps: [1, 100]}
  2g:
    says: With SGD, it is less stable
    <<: *4bl
    quoted: it may diverge
    failure: true
    evidence: {<<: *sgd, metric: grad_norm, reduce: max}
  3a:
    says: Four-over-six lowers the sampler's error
    <<: *4bl
    evidence:
      file: probes/laptop.json
      metric: error against BF16
      arm: recipes/four-over-six/error
      is: lower
      than: recipes/nvfp4-rollout-only/error
  3b:
    says: On both sides at once, it narrows the gap
    <<: *ours
    evidence: {experiment: four-over-six, claim: 1}
  3bs: {<<: *shallow, evidence: {experiment: gpu/four-over-six, claim: 1}}
  3c:
    says: It helps on the weights as well as on the activations
    <<: *argued
    evidence: {experiment: four-over-six, claim: 3}
  3cs: {<<: *shallow, evidence: {experiment: gpu/four-over-six, claim: 3}}
  3d:
    says: It lowers the error of a pretrained model
    <<: *4bl
    evidence:
      <<: &four-over-six {file: probes/granite-four-over-six.json, metric: error against BF16, is: lower}
      arm: recipes/both/error
      than: recipes/nvfp4-rollout-only/error
  3e:
    says: There, it does so more on both operands than on the activations alone
    <<: *ours
    evidence: {<<: *four-over-six, arm: recipes/both/error, than: recipes/activations/error}
  3f:
    says: It raises the reward
    <<: *ours
    evidence: {experiment: four-over-six, claim: 2}
  3fs: {<<: *shallow, evidence: {experiment: gpu/four-over-six, claim: 2}}
  4a:
    says: Shared experts in BF16 narrow the gap
    <<: *companion
    evidence: {experiment: shared-experts, claim: 1}
  4as: {<<: *shallow, evidence: {experiment: gpu/shared-experts, claim: 1}}
  4b:
    says: The last 15% of layers in BF16 narrow the gap
    <<: *companion
    evidence: {experiment: shared-experts, claim: 2}
  4bs: {<<: *shallow, evidence: {experiment: gpu/shared-experts, claim: 2}}
  4c:
    says: They lower the error of a pretrained model
    <<: *ours
    evidence:
      file: probes/granite.json
      metric: error against BF16
      arm: sensitivity/last/gap
      is: lower
      than: sensitivity/none/gap
  4d:
    says: Keeping both in BF16 raises the reward
    <<: *ours
    evidence: {experiment: shared-experts, claim: 3}
  4ds: {<<: *shallow, evidence: {experiment: gpu/shared-experts, claim: 3}}
  4e:
    says: The weights that it trains are then better in BF16 too
    <<: *ours
    evidence: {experiment: shared-experts, <<: &weights {metric: eval_bf16, reduce: last}, arm: both-bf16, is: higher, than: all-quantized}
  4f:
    says: The last layers in BF16 steady the gradient
    <<: *companion
    evidence: {experiment: shared-experts, <<: &steadier {metric: grad_norm, reduce: jitter, is: lower}, arm: last-bf16, than: all-quantized}
  4g:
    says: The first layers in BF16 leave the gap as it is, within 10%
    <<: *companion
    evidence:
      <<: &recipes {file: probes/granite-recipes.json, metric: gap}
      arm: recipes/first-in-bf16/drifted/gap
      is: equivalent
      margin: 0.1
      than: recipes/nvfp4-baseline/drifted/gap
  5a:
    says: In MXFP8, the dequantized backward pass has a smaller gradient norm than the quantized one
    <<: *ours
    evidence: {experiment: mxfp8, claim: 1}
  5as: {<<: *shallow, evidence: {experiment: gpu/mxfp8, claim: 1}}
  5b:
    says: Its norm grows less than that of the high-precision one
    <<: *4bl
    evidence: {experiment: mxfp8, claim: 2}
  5bs: {<<: *shallow, evidence: {experiment: gpu/mxfp8, claim: 2}}
  5c:
    says: On the same batch, its gradient has less variance than the quantized one's
    <<: *ours
    evidence:
      <<: *gradients
      metric: variance
      arm: gradients/recipes/mxfp8-dequantized/against_bf16/variance
      is: lower
      than: gradients/recipes/mxfp8/against_bf16/variance
  5d:
    says: Along a run, its gradient is nearer to BF16's than the quantized one's
    <<: *ours
    evidence: {experiment: same-batch-mxfp8, claim: 1}
  5e:
    says: Against BF16's, its norm grows less than the high-precision one's
    <<: *ours
    evidence: {experiment: same-batch-mxfp8, claim: 2}
  5f:
    says: Along a run, its norm is less noisy than the quantized one's
    <<: *4bl
    evidence: {experiment: mxfp8, <<: *steadier, arm: mxfp8-dequantized-bf16, than: mxfp8-mxfp8}
  6a:
    says: The three fixes together remove the spikes
    <<: *4bl
    evidence: {experiment: full-recipe, claim: 1}
  6b:
    says: They keep the reward of BF16, with its hyperparameters
    <<: *4bl
    evidence: {experiment: full-recipe, claim: 2}
  6c:
    says: They narrow the gap
    <<: *ours
    evidence: {experiment: full-recipe, claim: 3}
  6d:
    says: With 256 tokens, they keep the pass@1 of BF16
    <<: *ours
    evidence: {experiment: margin-length, claim: 2}
  6e:
    says: With the other two fixes alone, the naive backward pass still spikes
    <<: *4bl
    failure: true
    evidence:
      <<: &still {experiment: full-recipe, metric: grad_norm, reduce: spikes, is: higher, than: nvfp4-dequantized-4over6-selective}
      arm: nvfp4-naive-4over6-selective
  6f:
    says: So does the recipe without four-over-six
    <<: *4bl
    failure: true
    evidence: {<<: *still, arm: nvfp4-dequantized-plain-selective}
  6g:
    says: So does the recipe with no expert in BF16
    <<: *4bl
    failure: true
    evidence: {<<: *still, arm: nvfp4-dequantized-4over6-all}
  7a:
    says: The pretraining recipe's gradient has more variance than the dequantized one
    <<: *argued
    evidence:
      <<: *gradients
      metric: variance
      arm: gradients/recipes/nvfp4-pretraining/against_bf16/variance
      is: higher
      than: gradients/recipes/nvfp4-dequantized/against_bf16/variance
  7b:
    says: As a whole, it earns less reward than the RL recipe
    <<: *argued
    evidence: {experiment: pretraining-recipe, claim: 1}
  7c:
    says: It has a larger gradient norm
    <<: *ours
    evidence: {experiment: pretraining-recipe, claim: 2}
  8a:
    says: A per-tensor activation scale makes a token depend on other tokens
    <<: *argued
    evidence: {experiment: activation-scale, claim: 2}
  8b:
    says: A per-token scale errs less
    <<: *argued
    evidence: {experiment: activation-scale, claim: 1}
  9a:
    says: The dequantized backward pass stores 70% fewer bytes than the naive one
    <<: *ours
    quoted: the companion of 4BL has 50% against the quantized pass, for one layer
    evidence: {file: bench/memory-gpu.json, case: Saved, figure: fewer bytes, is: higher, than: 70}
  10a:
    says: The fast four-over-six comparison is faster than the strict one
    <<: *4bl
    quoted: 2.8 times
    evidence: {file: bench/quantize-gpu.json, case: Quantize 32768, figure: speed over strict, is: higher, than: 1}
  10b:
    says: The two agree on over 99.97% of blocks
    <<: *4bl
    quoted: over 99.97%
    evidence: {file: bench/quantize-gpu.json, case: Quantize 32768, figure: agree, is: higher, than: 99.97}
  11a:
    says: Quantization error adds to the gap of a stale sampler
    <<: *argued
    evidence: {experiment: staleness, claim: 1}
  11b:
    says: With a sync every 32 steps and no importance sampling, it lowers the final reward further
    <<: *argued
    evidence: {experiment: staleness, claim: 3}
  11c:
    says: The same, with importance sampling
    <<: *ours
    evidence: {experiment: margin-staleness, claim: 1}
  11d:
    says: Without it, that staleness alone lowers the final reward
    <<: *ours
    evidence: {experiment: staleness, claim: 2}
  11e:
    says: Truncated importance sampling wins that reward back
    <<: *ours
    evidence: {experiment: staleness, claim: 4}
  12a:
    says: Exported from BF16 with no calibration, a model keeps its pass@1, within 0.05
    <<: *ours
    quoted: 4BL has r = 0.924 between a judge's scores in FP8 and in NVFP4
    evidence:
      <<: &pass {file: export/granite.json, metric: pass@1, by: difference, is: equivalent, margin: 0.05}
      arm: arms/from-bf16/passed
      than: arms/bf16/passed
  12b:
    says: So does one exported from block FP8
    <<: *ours
    evidence: {<<: *pass, arm: arms/from-fp8/passed, than: arms/bf16/passed}
  12c:
    says: The two exports have the same gap, within 10%
    <<: *ours
    evidence:
      file: export/granite.json
      metric: gap
      arm: arms/from-fp8/gaps
      is: equivalent
      margin: 0.1
      than: arms/from-bf16/gaps
  13:
    says: MXFP8 activations narrow the gap of NVFP4 weights
    source: 4BL
    basis: conjectured
    evidence: {experiment: formats, claim: 1}
  13b:
    says: Under them, NVFP4 weights have a narrower gap than MXFP4 weights
    <<: *ours
    evidence: {experiment: formats, claim: 2}
  14:
    says: A sampler that makes other four-over-six choices opens a gap
    <<: *argued
    evidence: {experiment: exact, claim: 3}
  15:
    says: A W4A4 sampler with a BF16 trainer loses reward, despite importance sampling
    <<: *ours
    evidence: {experiment: quads, claim: 1}
  15b:
    says: With 256 tokens, it loses pass@1
    <<: *ours
    evidence: {experiment: margin-length, claim: 1}
  15c:
    says: With outliers of x16, it loses pass@1
    <<: *ours
    evidence: {experiment: margin-outliers, claim: 1}
  15d:
    says: With 16 tokens, the weights that it trains are worse in BF16 too
    <<: *ours
    evidence: {experiment: quads, <<: *weights, arm: rollout-only, is: lower, than: bf16}
  15e:
    says: Near the limit of the learning rate, it damages the weights more than BF16 does
    <<: &quads {source: QUADS, basis: measured}
    quoted: a collapse after about 150 steps
    failure: true
    evidence: {experiment: collapse, claim: 1}
  15f:
    says: Along that run its gap grows, and faster than under score centering
    <<: *quads
    failure: true
    evidence: {experiment: collapse, claim: 2}
  15g:
    says: Score centering lessens that damage
    <<: *ours
    evidence: {experiment: collapse, claim: 3}
  15h:
    says: On the deep testbed, the sampler's gap grows faster without score centering than with it
    <<: *ours
    evidence: {experiment: collapse, claim: 2}
  15i:
    says: On a pretrained model, a W4A4 sampler with a BF16 trainer ends below BF16 as served
    <<: *ours
    evidence: {experiment: real-weights, claim: 1}
  15j:
    says: The model that it trains is worse in BF16 too
    <<: *ours
    evidence: {experiment: real-weights, claim: 2}
  15k:
    says: The full recipe ends above it
    <<: *ours
    evidence: {experiment: real-weights, claim: 3}
  15l:
    says: So does QUADS
    <<: *ours
    evidence: {experiment: real-weights, claim: 4}
  15m: {<<: *ours, says: So does score centering, evidence: {experiment: real-weights, claim: 6}}
  15n:
    says: Just below BF16's limit, on fresh seeds, a sampler in four bits throughout trains worse weights than BF16
    <<: *ours
    evidence: {experiment: collapse-fresh, claim: 1}
  15o: {<<: *ours, says: Score centering lessens that damage, evidence: {experiment: collapse-fresh, claim: 2}}
  15p: {<<: *ours, says: So does QUADS, evidence: {experiment: collapse-fresh, claim: 3}}
  16a:
    says: A trainer with quantized weights cancels part of the gap
    <<: *quads
    evidence:
      <<: &gap {file: probes/granite.json, metric: gap}
      arm: recipes/asymmetric/drifted/gap
      is: lower
      than: recipes/nvfp4-rollout-only/drifted/gap
  16b:
    says: The activations' term is larger than the weights'
    <<: *ours
    evidence: {<<: *gap, arm: terms/activations, is: higher, than: terms/weights}
  16c:
    says: Quantized activations damage training more than quantized weights
    <<: *quads
    evidence: {experiment: operands, claim: 1}
  17a:
    says: Symmetric W4A4 amplifies engine drift
    <<: *quads
    evidence: {<<: *gap, arm: recipes/nvfp4-baseline/drifted/gap, is: higher, than: recipes/bf16/drifted/gap}
  17b:
    says: Under injected drift, its log-probability gap is wider than a W4A16 trainer's
    <<: *ours
    quoted: QUADS compares the layers' activations instead
    evidence:
      {<<: *gap, arm: recipes/nvfp4-baseline/drifted/gap, is: higher, than: recipes/asymmetric/drifted/gap}
  17c:
    says: The same, in training, with the most drift that we inject
    <<: *ours
    evidence: {experiment: drift, claim: 4}
  17d:
    says: The same, in training, with our two engines' own drift
    <<: *ours
    evidence: {experiment: quads, claim: 2}
  17e:
    says: With outliers of x16, QUADS reaches a higher pass@1 than the full symmetric recipe
    <<: *ours
    evidence: {experiment: margin-outliers, claim: 2}
  17f:
    says: In training, injected drift leaves symmetric W4A4 a wider gap than BF16
    <<: *ours
    evidence: {experiment: drift, claim: 1}
  18a:
    says: A W4A16 trainer alone is less accurate than BF16
    <<: *quads
    evidence: {experiment: quads, claim: 3}
  18b:
    says: Residual compensation narrows the gap
    <<: *quads
    evidence: {experiment: quads, claim: 4}
  18c:
    says: The same, on a pretrained model
    <<: *quads
    evidence: {<<: *gap, arm: recipes/quads/drifted/gap, is: lower, than: recipes/asymmetric/drifted/gap}
  18d:
    says: It adds at most 9% to the time of an expert layer, at a batch of 64
    <<: *ours
    quoted: QUADS reports 5 to 9%, of a time that its summaries do not name
    evidence: {file: bench/residual-gpu.json, case: batch of 64, figure: time added, is: lower, than: 9}
  18e:
    says: With a W4A16 trainer alone, the weights are worse in BF16 too
    <<: *ours
    evidence: {experiment: quads, <<: *weights, arm: asymmetric-residual=0, is: lower, than: bf16}
  18f:
    says: A W4A16 trainer alone prevents the damage of a BF16 one
    <<: *quads
    quoted: 71.1 against 51.37
    evidence: {experiment: quads, <<: *weights, arm: asymmetric-residual=0, is: higher, than: rollout-only, healthy: bf16}
  18g:
    says: The largest gap falls as more channels are corrected
    <<: *quads
    quoted: from 0.901 with a quarter to 0.759 with all
    evidence: {experiment: quads, metric: logprob_gap_max, arm: asymmetric-residual=1, is: lower, than: asymmetric-residual=0.25}
  19:
    says: QUADS matches the pass@1 of BF16
    <<: *quads
    quoted: 72.86 against 73.15
    evidence: {experiment: quads, claim: 5}
  19b:
    says: With 256 tokens, it still does
    <<: *ours
    evidence: {experiment: margin-length, claim: 3}
  19c:
    says: An FP8 sampler matches it too
    <<: *quads
    quoted: 72.88 against 73.15
    evidence: {experiment: quads, metric: eval_rollout, reduce: last, arm: fp8, than: bf16, <<: *matches}
  20a:
    says: Batch-invariant engines remove the gap of symmetric W4A4
    <<: *ours
    evidence: {experiment: exact, claim: 1}
  20b:
    says: With little drift, the symmetric recipe has a narrower gap than QUADS
    <<: *ours
    evidence: {experiment: drift, claim: 2}
  20c:
    says: With the most drift, it has a wider one
    <<: *ours
    evidence: {experiment: drift, claim: 3}
  20d:
    says: With batch-invariant engines, the full recipe keeps the reward of BF16
    <<: *ours
    evidence: {experiment: exact, claim: 2}
  20e:
    says: The residual narrows the symmetric recipe's gap too
    <<: *ours
    evidence: {<<: *recipes, arm: recipes/symmetric-residual/drifted/gap, is: lower, than: recipes/nvfp4-baseline/drifted/gap}
  20f:
    says: With the residual in both, symmetric W4A4 has a wider gap than QUADS
    <<: *ours
    evidence: {<<: *recipes, arm: recipes/symmetric-residual/drifted/gap, is: higher, than: recipes/quads/drifted/gap}
  20g:
    says: In training a pretrained model, QUADS has a narrower gap than the full recipe
    <<: *ours
    evidence: {experiment: real-weights, claim: 5}
  21a:
    says: At BF16's limit, with attention and the KV cache in four bits too, the sampler alone trains worse weights than BF16
    <<: *ours
    evidence: {experiment: margins, claim: 1}
  21b:
    says: Truncated importance weights lessen the damage
    <<: *ours
    evidence: {experiment: margins, claim: 2}
  21c:
    says: Score centering lessens it, where there are no importance weights
    <<: *ours
    evidence: {experiment: margins, claim: 3}
  21d:
    says: The full recipe trains better weights than the sampler alone
    <<: *ours
    evidence: {experiment: margins, claim: 4}
  21e:
    says: So does QUADS
    <<: *ours
    evidence: {experiment: margins, claim: 5}
  21f:
    says: Exact engines help the full recipe
    <<: *ours
    evidence: {experiment: margins, claim: 6}
  21g:
    says: A W4A16 trainer does better than a symmetric one
    <<: *ours
    evidence: {experiment: margins, claim: 7}
  21h:
    says: The residual helps the W4A16 trainer
    <<: *ours
    evidence: {experiment: margins, claim: 8}
  21i:
    says: The residual helps the symmetric one
    <<: *ours
    evidence: {experiment: margins, claim: 9}
  21j:
    says: FourSight helps the symmetric one
    <<: *ours
    evidence: {experiment: margins, claim: 10}
  21k:
    says: So does TRIAGE
    <<: *ours
    evidence: {experiment: margins, claim: 11}
  21l:
    says: So does TRACE
    <<: *ours
    evidence: {experiment: margins, claim: 12}
  22a:
    says: At BF16's limit, with only the experts in four bits, the sampler alone trains worse weights than BF16
    <<: *ours
    evidence: {experiment: margins-experts, claim: 1}
  22b:
    says: Truncated importance weights lessen the damage
    <<: *ours
    evidence: {experiment: margins-experts, claim: 2}
  22c:
    says: Score centering lessens it, where there are no importance weights
    <<: *ours
    evidence: {experiment: margins-experts, claim: 3}
  22d:
    says: The full recipe trains better weights than the sampler alone
    <<: *ours
    evidence: {experiment: margins-experts, claim: 4}
  22e:
    says: So does QUADS
    <<: *ours
    evidence: {experiment: margins-experts, claim: 5}
  22f:
    says: Exact engines help the full recipe
    <<: *ours
    evidence: {experiment: margins-experts, claim: 6}
  22g:
    says: A W4A16 trainer does better than a symmetric one
    <<: *ours
    evidence: {experiment: margins-experts, claim: 7}
  22h:
    says: The residual helps the W4A16 trainer
    <<: *ours
    evidence: {experiment: margins-experts, claim: 8}
  22i:
    says: The residual helps the symmetric one
    <<: *ours
    evidence: {experiment: margins-experts, claim: 9}
  22j:
    says: FourSight helps the symmetric one
    <<: *ours
    evidence: {experiment: margins-experts, claim: 10}
  22k:
    says: So does TRIAGE
    <<: *ours
    evidence: {experiment: margins-experts, claim: 11}
  22l:
    says: So does TRACE
    <<: *ours
    evidence: {experiment: margins-experts, claim: 12}
  23a:
    says: At BF16's limit, symmetric W4A4 with no fix trains worse weights than BF16
    <<: *ours
    evidence: {experiment: margins-ablations, claim: 1}
  23b:
    says: The dequantized backward pass trains better weights than the naive one
    <<: *ours
    evidence: {experiment: margins-ablations, claim: 2}
  23c:
    says: Four-over-six improves on that
    <<: *ours
    evidence: {experiment: margins-ablations, claim: 3}
  23d:
    says: So do shared experts and last layers in BF16
    <<: *ours
    evidence: {experiment: margins-ablations, claim: 4}
  23e:
    says: In MXFP8, the dequantized backward pass trains better weights than the quantized one
    <<: *ours
    evidence: {experiment: margins-ablations, claim: 5}
  24a:
    says: With SGD just below BF16's limit, symmetric W4A4 with no fix trains worse weights than BF16
    <<: *ours
    evidence: {experiment: margins-sgd, claim: 1}
  24b:
    says: The dequantized backward pass then trains worse weights than the naive one
    <<: *ours
    evidence: {experiment: margins-sgd, claim: 2}
  25a:
    says: Near BF16's limit, the sampler alone trains a worse pretrained model than BF16
    <<: *ours
    evidence: {experiment: real-weights-limit, claim: 1}
  25b:
    says: The full recipe lessens that damage
    <<: *ours
    evidence: {experiment: real-weights-limit, claim: 2}
  25c:
    says: So does QUADS
    <<: *ours
    evidence: {experiment: real-weights-limit, claim: 3}
  25d:
    says: So does score centering
    <<: *ours
    evidence: {experiment: real-weights-limit, claim: 4}
  26a:
    says: Just below BF16's limit, on 16 more seeds, a sampler in four bits throughout trains worse weights than BF16
    <<: *ours
    evidence: {experiment: head-to-head, claim: 1}
  26b:
    says: Truncated importance weights lessen the damage
    <<: *ours
    evidence: {experiment: head-to-head, claim: 2}
  26c:
    says: Score centering does better in their place
    <<: *ours
    evidence: {experiment: head-to-head, claim: 3}
  26d:
    says: Score centering adds to them
    <<: *ours
    evidence: {experiment: head-to-head, claim: 4}
  26e:
    says: QUADS does better than the sampler alone
    <<: *ours
    evidence: {experiment: head-to-head, claim: 5}
  26f:
    says: The full recipe does better than the sampler alone
    <<: *ours
    evidence: {experiment: head-to-head, claim: 6}
  26g:
    says: QUADS does better than the full recipe
    <<: *ours
    evidence: {experiment: head-to-head, claim: 7}
  26h:
    says: A trainer with BF16 activations does better than a symmetric one
    <<: *ours
    evidence: {experiment: head-to-head, claim: 8}
  26i:
    says: It still does with the residual in both
    <<: *ours
    evidence: {experiment: head-to-head, claim: 9}
  26j:
    says: The residual helps the trainer with BF16 activations
    <<: *ours
    evidence: {experiment: head-to-head, claim: 10}
  26k:
    says: The residual helps a symmetric trainer
    <<: *ours
    evidence: {experiment: head-to-head, claim: 11}
  26l:
    says: Exact engines help the full recipe
    <<: *ours
    evidence: {experiment: head-to-head, claim: 12}
  26m:
    says: FourSight helps a symmetric trainer
    <<: *ours
    evidence: {experiment: head-to-head, claim: 13}
  26n:
    says: TRIAGE helps it
    <<: *ours
    evidence: {experiment: head-to-head, claim: 14}
  26o:
    says: TRACE helps it
    <<: *ours
    evidence: {experiment: head-to-head, claim: 15}
  27a:
    says: At BF16's best learning rate, a sampler in four bits throughout trains worse weights than BF16
    <<: *ours
    evidence: {experiment: throughout, claim: 1}
  27b:
    says: Truncated importance weights lessen the damage
    <<: *ours
    evidence: {experiment: throughout, claim: 2}
  27c:
    says: Score centering does better in their place
    <<: *ours
    evidence: {experiment: throughout, claim: 3}
  27d:
    says: QUADS trains better weights than the full recipe
    <<: *ours
    evidence: {experiment: throughout, claim: 4}
  27e:
    says: QUADS serves a higher pass@1 than the full recipe
    <<: *ours
    evidence: {experiment: throughout, claim: 5}
