"""Exact mode, the two dials and routing replay, in GRPO steps through verl."""

from dataclasses import replace
from statistics import median
from unittest.mock import patch

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from nvfp4_rl import apply_recipe
from nvfp4_rl.tasks.paths import path_task
from nvfp4_rl.training import plugin
from nvfp4_rl.training.job import Job
from nvfp4_rl.training.same_batch import SameBatch

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("verl")]
REPLAYED = {f"actor_rollout_ref.model.override_config.{plugin.REPLAY_KEY}": True}


def job_of(run):
    return Job(run, path_task(run.settings.task, 16, 7))


@pytest.mark.parametrize("recipe", ["bf16", "nvfp4-full", "mxfp8"])
def test_exact_mode_has_no_gap(smoke_run, each_device, recipe):
    run = smoke_run(recipe, each_device, exact=True, temperature=0.8, micro_batch=8)
    job = job_of(run)
    steps = [job.step(step) for step in (1, 2, 3)]
    assert [(row["logprob_gap_max"], row["routing_flips"]) for row in steps] == [(0, 0)] * 3
    assert steps[0]["grad_norm"] > 0


def test_exact_mode_holds_with_unequal_prompts_and_the_replayed_trainer(smoke_run, each_device):
    run = smoke_run(device=each_device, exact=True, verl=REPLAYED)
    task = path_task(run.settings.task, 16, 7)
    longer = [replace(p, tokens=[5] * (i % 3) + list(p.tokens)) for i, p in enumerate(task.train[:64])]
    job = Job(run, replace(task, train=longer, reward=lambda prompt, tokens: float(tokens[0] % 2)))
    assert job.engine.replayed
    assert [job.step(step)["logprob_gap_max"] for step in (1, 2)] == [0, 0]


@pytest.mark.parametrize("side", ["trainer", "sampler"])
def test_one_ulp_on_either_side_shows(smoke_run, side):
    job = job_of(smoke_run(exact=True))

    def one_ulp(module, inputs, logits):
        logits = logits.clone()
        row = logits.detach()[0, 0]
        row.view(torch.int16)[row.argmax()] ^= 1
        return logits

    (job.engine.module if side == "trainer" else job.sampler.model).lm_head.register_forward_hook(one_ulp)
    assert job.step(1)["logprob_gap_max"] > 0


def test_drift_is_seeded_and_4_bits_amplify_it(smoke_run):
    bf16, nvfp4, again = (
        job_of(smoke_run(recipe, exact=True, drift=0.01)).step(1)["logprob_gap"]
        for recipe in ("bf16", "nvfp4-baseline", "nvfp4-baseline")
    )
    assert 0 < 2 * bf16 < nvfp4 == again


def test_outliers_widen_the_gap_and_leave_bf16_alone(smoke_run):
    gaps = {
        (recipe, outliers): job_of(smoke_run(recipe, outliers=outliers)).step(1)["logprob_gap"]
        for recipe in ("bf16", "nvfp4-rollout-only")
        for outliers in (1, 16)
    }
    assert gaps["bf16", 1] == gaps["bf16", 16]
    assert gaps["nvfp4-rollout-only", 16] > 1.5 * gaps["nvfp4-rollout-only", 1]


@pytest.mark.parametrize(
    "changes",
    [{}, {"gradient_checkpointing": True}, {"verl": REPLAYED}],
    ids=["fsdp", "checkpointed", "replayed"],
)
def test_routing_replay_takes_this_batchs_routes(smoke_run, each_device, changes):
    free, replayed = (
        job_of(smoke_run("nvfp4-rollout-only", each_device, micro_batch=8, routing_replay=replay, **changes))
        for replay in (False, True)
    )
    first = free.step(1)
    rows = [replayed.step(step) for step in (1, 2)]
    assert first["routing_flips"] > 0.02 and [row["routing_flips"] for row in rows] == [0, 0]
    assert rows[0]["logprob_gap"] < first["logprob_gap"] and rows[0]["grad_norm"] > 0


def test_kept_weights_are_a_model_that_transformers_loads(smoke_run, tmp_path):
    job = job_of(smoke_run())
    job.step(1)
    job.save_model(tmp_path / "model")
    kept = AutoModelForCausalLM.from_pretrained(tmp_path / "model").state_dict()
    assert all(torch.equal(kept[name], x.bfloat16()) for name, x in job.engine.get_per_tensor_param()[0])
    assert len(AutoTokenizer.from_pretrained(tmp_path / "model")) == 258


def test_a_fused_norm_is_drift_that_exact_mode_overrides(smoke_run, each_device):
    stock, fused, exact = (
        job_of(smoke_run("bf16", each_device, **changes)).step(1)["logprob_gap"]
        for changes in ({}, {"fused_norm": True}, {"fused_norm": True, "exact": True})
    )
    assert exact == 0 and 1.5 * stock < fused < 0.03


@pytest.mark.parametrize("changes", [{}, {"micro_batch": 8, "routing_replay": True, "temperature": 0.8}])
def test_the_checked_gradient_is_the_one_that_verl_takes(smoke_run, each_device, changes):
    job = job_of(smoke_run("nvfp4-baseline", each_device, check_gradient_every=1, **changes))
    norms, passes = [], SameBatch.passes

    def noted(check, batch):
        found = passes(check, batch)
        norms.append(found[0].norm().item())
        return found

    with patch.object(SameBatch, "passes", noted):
        rows = [job.step(step) for step in (1, 2)]
    assert norms == pytest.approx([row["grad_norm"] for row in rows], rel=0.03)


def test_checking_the_gradient_changes_no_run_and_ranks_the_formats(smoke_run):
    def rows(recipe, every):
        job = job_of(smoke_run(recipe, check_gradient_every=every))
        return [job.step(step) for step in (1, 2, 3)]

    plain, checked = rows("nvfp4-pretraining", 0), rows("nvfp4-pretraining", 2)
    assert [row["grad_norm"] for row in plain] == [row["grad_norm"] for row in checked]
    assert ["gradient_error" in row for row in checked] == [False, True, False]
    finer = rows("mxfp8", 2)[1]
    assert 0 < abs(finer["gradient_ratio"] - 1) <= finer["gradient_error"] < checked[1]["gradient_error"]


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_compared_update_is_the_optimizers_own_without_momentum(smoke_run, optimizer):
    job = job_of(smoke_run("nvfp4-baseline", optimizer=optimizer, grad_clip=0.01))
    for step in (1, 2):
        job.step(step)
    masters = [plugin.whole(x) for x in job.engine.module.parameters()]
    copy = torch.nn.Parameter(torch.zeros(sum(x.numel() for x in masters)))
    gradient = torch.randn(len(copy), generator=torch.Generator().manual_seed(0))
    copy.grad = gradient.clone()
    torch.nn.utils.clip_grad_norm_(copy, 0.01)
    twin = torch.optim.SGD([copy], lr=1)
    if optimizer == "adam":
        states = [job.engine.optimizer.state[x] for x in job.engine.module.parameters()]
        squares = torch.cat([plugin.whole(state["exp_avg_sq"]).flatten() for state in states])
        twin = torch.optim.Adam([copy], lr=1, betas=(0.0, job.engine.optimizer.defaults["betas"][1]))
        twin.state[copy] = {"step": torch.tensor(2.0), "exp_avg": 0 * squares, "exp_avg_sq": squares}
    twin.step()
    torch.testing.assert_close(
        SameBatch(job.run, job.engine).update(gradient), -copy.data, rtol=1e-3, atol=1e-9
    )


def test_a_scales_same_batch_measures_both_ends_and_changes_nothing_else(smoke_run, each_device):
    plain = smoke_run("nvfp4-baseline", each_device, optimizer="sgd", grad_clip=1e6, drift=0.01)
    compared = replace(plain, same_batch=True)
    before, after = ([job.step(step) for step in (1, 2, 3)] for job in map(job_of, (plain, compared)))
    assert compared.digest == plain.digest
    assert ["logit_error" in row for row in after] == [True, False, True]
    for old, new in zip(before, after, strict=True):
        assert {key for key in old if old[key] != new[key]} == {"step_seconds"}
    assert after[0]["update_error"] == pytest.approx(after[0]["gradient_error"])


def test_a_scales_same_batch_gives_the_median_of_several_batches_that_arms_share(smoke_run):
    def compared(recipe):
        calls, compare = [], SameBatch.compare

        def noted(check, batch):
            calls.append((batch["sequences"].tolist(), compare(check, batch)))
            return calls[-1][1]

        with patch.object(SameBatch, "compare", noted):
            row = job_of(replace(smoke_run(recipe), same_batch=True)).step(1)
        assert row["gradient_error"] == median(found["gradient_error"] for _, found in calls)
        return [str(tokens) for tokens, _ in calls]

    naive, dequantized = compared("nvfp4-baseline"), compared("nvfp4-dequantized")
    assert naive == dequantized and len(set(naive)) == len(naive) > 1


def test_the_logit_error_is_that_of_the_two_models_on_the_sampled_tokens(smoke_run):
    run = smoke_run("nvfp4-baseline", check_gradient_every=1, micro_batch=8)
    with patch.object(SameBatch, "passes", autospec=True, side_effect=SameBatch.passes) as passes:
        logged = job_of(run).step(1)["logit_error"]
    batch, logits = passes.call_args.args[1], []
    for recipe in (run.recipe, "bf16"):
        model = AutoModelForCausalLM.from_pretrained(run.model.fetch(), dtype=torch.bfloat16)
        apply_recipe(model, recipe, side="trainer")
        logits.append(model(batch["sequences"]).logits[:, 1:-1].float()[batch["loss_mask"].bool()])
    assert logged == pytest.approx((logits[0] - logits[1]).std(-1).mean().item(), rel=0.03)
