"""GRPO steps through verl's worker."""

import asyncio
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from tensordict import TensorDict
from torch.nn.attention import SDPBackend, sdpa_kernel
from verl.workers.rollout.base import get_rollout_class
from verl.workers.utils.padding import left_right_2_no_padding, no_padding_2_padding

from nvfp4_rl import Recipe
from nvfp4_rl.models import matmul
from nvfp4_rl.spec.run import Run
from nvfp4_rl.spec.scale import load_scale
from nvfp4_rl.tasks.paths import path_task
from nvfp4_rl.training import padded, plugin, replayed
from nvfp4_rl.training.job import Job
from nvfp4_rl.training.metrics import mismatch

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("verl")]


def job_of(run, **task_changes):
    return Job(run, replace(path_task(run.settings.task, 16, 7), **task_changes))


def sampled(job, prompts=None):
    asyncio.run(job.worker.update_weights())
    prompts = prompts or job.prompts(1)
    rollout, rewards = job.sample(job.sampler, prompts, job.settings.samples_per_prompt, seed=0)
    return padded.make_batch([prompt.tokens for prompt in prompts], rollout), rollout, rewards


def test_verl_uses_our_engine_our_sampler_and_its_own_optimizers(smoke_run):
    adam, sgd = (
        job_of(smoke_run()),
        job_of(smoke_run(optimizer="sgd", verl={"actor_rollout_ref.actor.optim.weight_decay": 0.5})),
    )
    assert get_rollout_class(plugin.ROLLOUT_NAME) is plugin.SamplerRollout  # through a private registry
    assert type(adam.engine) is plugin.RecipeEngine
    assert (type(adam.engine.optimizer), type(sgd.engine.optimizer)) == (torch.optim.AdamW, torch.optim.SGD)
    assert [job.engine.optimizer.defaults["weight_decay"] for job in (adam, sgd)] == [0, 0.5]
    assert [job.engine.optimizer.defaults["lr"] for job in (adam, sgd)] == [3e-4, 0.3]


def test_the_sampler_holds_the_codes_that_the_trainers_forward_pass_used(smoke_run, each_device):
    job = job_of(smoke_run(device=each_device))
    job.step(1)
    first = job.sampler.matmuls[0].codes.codes.clone()
    job.score(sampled(job)[0])
    assert not torch.equal(job.sampler.matmuls[0].codes.codes, first)
    pairs = [
        pair
        for pair in zip(job.engine.installation.matmuls, job.sampler.matmuls, strict=True)
        if pair[0].how.weights
    ]
    assert len(pairs) == 6
    for trainer, served in pairs:
        for part in ("codes", "scales", "amax"):
            assert torch.equal(getattr(trainer.codes, part), getattr(served.codes, part))


def test_each_side_quantizes_each_weight_once_a_step(smoke_run, monkeypatch):
    job, calls, real = job_of(smoke_run(micro_batch=8)), [], matmul.quantize_stack
    monkeypatch.setattr(matmul, "quantize_stack", lambda *args: calls.append(1) or real(*args))
    job.step(1), job.step(2)
    assert len(calls) == 2 * 2 * 6


def test_the_padded_batch_gives_what_verls_own_layout_gives(smoke_run):
    run = smoke_run(temperature=0.8, micro_batch=16, verl={"actor_rollout_ref.actor.entropy_coeff": 0.01})
    ours, theirs = job_of(run), job_of(run)
    prompts = [
        replace(prompt, tokens=[5] * (i % 3) + list(prompt.tokens))
        for i, prompt in enumerate(ours.prompts(1))
    ]
    batch, rollout, _ = sampled(ours, [replace(prompt, tokens=prompt.tokens[-2:]) for prompt in prompts])
    batch, rewards = padded.make_batch([prompt.tokens for prompt in prompts], rollout), torch.arange(32.0) % 3
    left = torch.stack([F.pad(torch.tensor(p.tokens), (4 - len(p.tokens), 0), value=-1) for p in prompts])
    left = left.repeat_interleave(4, 0)
    mask = torch.cat((left >= 0, rollout.mask), 1).long()
    standard = {
        "prompts": left.clamp(min=0),
        "responses": rollout.tokens,
        "input_ids": torch.cat((left.clamp(min=0), rollout.tokens), 1),
        "attention_mask": mask,
        "position_ids": (mask.cumsum(1) - 1).clamp(min=0),
        "response_mask": rollout.mask.long(),
    }
    nested = left_right_2_no_padding(TensorDict(standard, batch_size=32))
    output = theirs.worker.compute_log_prob(
        theirs._request(nested, calculate_entropy=True, compute_loss=False)
    )
    log_probs, entropy = ours.score(batch)
    torch.testing.assert_close(
        log_probs, no_padding_2_padding(output["log_probs"], nested), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(entropy, no_padding_2_padding(output["entropy"], nested), atol=1e-4, rtol=0)
    norm = ours.update(ours.weigh(batch, log_probs, rollout, rewards))
    assert norm > 0 and norm == pytest.approx(
        theirs.update(theirs.weigh(nested, log_probs, rollout, rewards)), rel=0.005
    )


@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_bf16_shows_no_false_gap_and_a_quantized_sampler_a_real_one(smoke_run, each_device, temperature):
    recipes = ("bf16", "nvfp4-rollout-only")
    bf16, rollout_only = (job_of(smoke_run(r, each_device, temperature=temperature)).step(1) for r in recipes)
    assert bf16["logprob_gap"] < 0.012 < 0.02 < rollout_only["logprob_gap"]


def test_with_one_attention_kernel_a_symmetric_recipe_has_next_to_no_gap(smoke_run):
    """So the sync, the codes, the positions and the temperature add none of their own."""
    run = smoke_run("nvfp4-baseline", temperature=0.8, prompts_per_step=32)
    ordinary = job_of(run).step(1)["logprob_gap"]
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernel's sums depend on the length, on some processors
        assert job_of(run).step(1)["logprob_gap"] < ordinary / 10


def test_stale_weights_widen_the_gap_until_the_next_sync(smoke_run):
    job = job_of(smoke_run("bf16", sync_every=2))
    fresh, stale, synced = (job.step(step) for step in (1, 2, 3))
    assert stale["logprob_gap"] > 2 * max(fresh["logprob_gap"], synced["logprob_gap"], stale["fresh_gap"])
    assert stale["staleness_gap"] == pytest.approx(stale["logprob_gap"], rel=0.2)
    assert (synced["staleness_gap"], synced["fresh_gap"]) == (0, synced["logprob_gap"])


def test_truncation_is_counted_before_the_clamp_and_masking_every_token_gives_no_gradient(smoke_run):
    for mode, moves in (("truncated", True), ("masked", False)):
        job = job_of(smoke_run(importance_sampling=mode))
        batch, rollout, rewards = sampled(job)
        log_probs, entropy = job.score(batch)
        far = replace(rollout, log_probs=log_probs - 1.0)  # every weight is e, above the threshold of 2
        assert mismatch(log_probs, far.log_probs, entropy, far.mask, job.settings)["truncated_share"] == 1
        assert (job.update(job.weigh(batch, log_probs, far, rewards)) > 0) == moves


def test_arms_with_one_seed_get_the_same_prompts_and_each_pass_has_every_prompt(smoke_run):
    train = path_task(smoke_run().settings.task, 0, 7).train[:12]
    first, other_arm, other_seed = (
        job_of(run, train=train) for run in (smoke_run(), smoke_run("bf16"), smoke_run(seed=1))
    )
    assert first.prompts(2) == other_arm.prompts(2) != other_seed.prompts(2)
    seen = [prompt.question for step in (1, 2, 3) for prompt in first.prompts(step)]
    assert sorted(seen[:12]) == sorted(seen[12:]) == sorted(prompt.question for prompt in train)


@pytest.mark.parametrize("recipe", ["nvfp4-full", "mxfp8"])
def test_the_replayed_model_gives_what_fsdp_gives(smoke_run, each_device, recipe):
    key = f"actor_rollout_ref.model.override_config.{plugin.REPLAY_KEY}"
    runs = (smoke_run(recipe, each_device, micro_batch=16, verl={key: replay}) for replay in (True, False))
    graphed, sharded = map(job_of, runs)
    assert graphed.engine.replayed and not sharded.engine.replayed
    for _ in range(2):  # the second time, from weights that an update has changed
        sharded.engine.weights_changed()
        batch, rollout, rewards = sampled(sharded)
        ours, theirs = graphed.score(batch)[0], sharded.score(batch)[0]
        assert (ours - theirs)[rollout.mask].abs().median() < 0.003
        norms = [job.update(job.weigh(batch, theirs, rollout, rewards)) for job in (graphed, sharded)]
        assert norms[0] > 0 and norms[0] == pytest.approx(norms[1], rel=0.02)
        for mine, (_, other) in zip(
            graphed.engine.module.parameters(), sharded.engine.get_per_tensor_param()[0], strict=True
        ):
            assert (mine - other).abs().mean() < 0.2 * graphed.settings.rate
            other.copy_(mine.detach())


@pytest.mark.gpu
def test_the_deep_testbed_fused_and_replayed_gives_the_plain_gradient(monkeypatch):
    scale = load_scale("study")
    run = Run(scale.model, "cuda", Recipe.named("bf16"), scale.settings, 0)
    fast = Job(run, task := path_task(run.settings.task, 16, 48))
    monkeypatch.setattr(plugin, "stays_unfused", lambda model: True)
    plain = Job(run, task)
    batch, rollout, rewards = sampled(fast)
    batch["routes"] = rollout.routes
    ours, theirs = fast.score(batch)[0], plain.score(batch)[0]
    assert max((x - theirs)[rollout.mask].abs().mean() for x in (ours, rollout.log_probs)) < 0.02
    gradients = []
    for job in (fast, plain):
        job.update(job.weigh(batch, theirs, rollout, rewards))
        gradients.append(torch.cat([x["exp_avg"].flatten() for x in job.engine.optimizer.state.values()]))
    assert not torch.equal(*gradients) and F.cosine_similarity(*gradients, dim=0) > 0.98


def test_a_scored_batch_is_trained_on_without_a_second_forward_pass(smoke_run, each_device, monkeypatch):
    run = smoke_run(
        device=each_device, verl={f"actor_rollout_ref.model.override_config.{plugin.REPLAY_KEY}": True}
    )
    passes, forward = [], replayed._Passes.forward
    monkeypatch.setattr(replayed._Passes, "forward", lambda *arguments: passes.append(forward(*arguments)))

    def norms():
        job = job_of(run)
        return [job.step(step)["grad_norm"] for step in (1, 2, 3)]

    reused = norms()
    assert len(passes) == 3
    monkeypatch.setattr(replayed._Passes, "has_activations_of", lambda *_: False)
    assert norms() == reused and len(passes) == 9
