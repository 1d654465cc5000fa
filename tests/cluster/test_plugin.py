"""What the plugin does for verl's own trainer and rollouts, tried without Ray."""

import asyncio

import pytest
import torch
from verl.utils.tensordict_utils import list_of_dict_to_tensordict
from verl.workers.utils.padding import response_from_nested

from nvfp4_rl import Recipe
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.run import Run
from nvfp4_rl.spec.scale import load_scale
from nvfp4_rl.tasks.paths import path_task
from nvfp4_rl.training.cluster.rollouts import as_fields
from nvfp4_rl.training.cluster.server import Batch
from nvfp4_rl.training.job import Job

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("verl")]


def job_of(recipe, **changes):
    scale = load_scale("smoke")
    run = Run(scale.model, "cpu", Recipe.named(recipe), scale.settings.model_copy(update=changes), seed=0)
    return Job(run, path_task(run.settings.task, 0, 7))


def test_the_trainer_replays_the_routes_of_responses_in_verls_layout():
    job = job_of("nvfp4-rollout-only", routing_replay=True)  # under which the two sides would route apart
    asyncio.run(job.worker.update_weights())
    prompts = [[5] * (row % 3) + list(prompt.tokens) for row, prompt in enumerate(job.prompts(1))]
    responses = job.worker.rollout.respond(Batch(prompts, 7, 1.0, samples=4, routes=True))
    rows = [as_fields(prompts[row // 4], response, 0.0) for row, response in enumerate(responses)]
    batch = list_of_dict_to_tensordict(rows)
    output = job.worker.compute_log_prob(job._request(batch, calculate_entropy=True, compute_loss=False))
    used = job._routes._routing.latest().unflatten(0, (32, -1))
    for row, response in enumerate(responses):
        assert used[row, : len(response.routed_experts)].tolist() == response.routed_experts.tolist()
    ours = response_from_nested(output["log_probs"], batch["response_mask"]).values()
    assert (ours - batch["rollout_log_probs"].values()).abs().median() < 0.1


def test_another_engine_gets_bf16_experts_one_by_one_and_no_recipe_that_it_would_ignore():
    plain, quantized = job_of("bf16").engine, job_of("nvfp4-full").engine
    plain.feeds_our_sampler = quantized.feeds_our_sampler = False
    sent = dict(plain.get_per_tensor_param()[0])
    whole = dict(plain.whole_weights())["model.layers.1.mlp.experts.down_proj"]
    assert torch.equal(sent["model.layers.1.mlp.experts.3.down_proj.weight"], whole[3].bfloat16())
    with pytest.raises(InputError, match="it would sample in BF16"):
        quantized.get_per_tensor_param()
