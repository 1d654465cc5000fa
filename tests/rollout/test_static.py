"""The recorded decoder beside the plain loop. On a CPU its stages run as they are."""

from dataclasses import replace

import pytest
import torch
from tiny_models import FAMILIES, tiny_model, tokens

from nvfp4_rl import NVFP4, Recipe
from nvfp4_rl.cures.channels import BF16Channels
from nvfp4_rl.cures.rounding_replay import RoundingReplay
from nvfp4_rl.models.apply import prepare_engine
from nvfp4_rl.models.routing import routed_differently
from nvfp4_rl.rollout.sampler import Sampler
from nvfp4_rl.rollout.static import GroupedCache
from nvfp4_rl.spec.adoption import Dials
from nvfp4_rl.spec.recipe import RECIPES

PROMPTS = [tokens(length, seed=length).tolist() for length in (3, 7, 5)]
GROUPED_QUERIES = {"num_attention_heads": 4, "head_dim": 16}
MODELS = {name: {} for name in FAMILIES} | {
    "qwen3": GROUPED_QUERIES,
    "cohere": {},  # another rotation, and another norm
    "gpt2": {},
    "mistral": {"sliding_window": 4},
    "gemma2": GROUPED_QUERIES | {"sliding_window": 4},  # in every other layer
}
EVERYWHERE = ("experts", "attention", "kv_cache")


def samplers(model, recipe, device, dials=None, hooks=()):
    """The plain one, and the static one."""
    recipe = Recipe.named(recipe) if isinstance(recipe, str) else recipe
    pair = [
        Sampler(model.config, recipe, torch.device(device), static, dials, hooks) for static in (False, True)
    ]
    for sampler in pair:
        sampler.load_weights(model.state_dict().items())
    return pair


def differences(plain, static, prompts=PROMPTS, samples=2, steps=8, stop=(1,)):
    """Of the log-probabilities of the tokens that the static sampler draws, and the share of other routes."""
    drawn = static.generate(prompts, samples, steps, 0.8, stop)
    scored = plain.generate(prompts, samples, steps, 0.8, stop, given=drawn.tokens)
    assert static.decoders.obstacle is None and drawn.mask.equal(scored.mask)
    rerouted = 0 if drawn.routes is None else routed_differently(drawn.routes, scored.routes).float().mean()
    return (drawn.log_probs - scored.log_probs)[drawn.mask].abs(), rerouted


@pytest.mark.parametrize("family", MODELS)
def test_each_family_agrees_with_the_plain_loop(each_device, family):
    gaps, rerouted = differences(*samplers(tiny_model(family, **MODELS[family]), "bf16", each_device))
    assert gaps.quantile(0.8) < 0.04 and rerouted < 0.1


@pytest.mark.parametrize("family", ["qwen3", "granitemoe", "qwen2_moe", "gpt_oss", "mistral"])
def test_exact_mode_has_the_plain_loops_bits(each_device, family):
    model = tiny_model(family, **MODELS[family])
    recipe = replace(Recipe.named("nvfp4-full"), parts=("mlp", *EVERYWHERE))
    gaps, rerouted = differences(*samplers(model, recipe, each_device, Dials(exact_positions=64)))
    assert not gaps.any() and not rerouted


@pytest.mark.parametrize("name", [name for name in RECIPES if RECIPES[name].quantizes])
def test_each_recipe_is_recorded_with_a_quantized_cache(each_device, name):
    model, hooks = tiny_model("qwen3_moe", num_hidden_layers=3), [BF16Channels(), RoundingReplay()]
    recipe = replace(RECIPES[name], parts=EVERYWHERE, bf16_channels=min(RECIPES[name].bf16_channels, 4))
    plain, static = samplers(model, recipe, each_device, hooks=hooks)
    in_bf16 = samplers(model, "bf16", each_device)[0]
    assert differences(plain, static)[0].median() < differences(in_bf16, static)[0].median() / 2


def test_a_model_with_adapters_is_recorded(each_device):
    model, dials = tiny_model("qwen3", **GROUPED_QUERIES), Dials(lora_rank=4, lora_alpha=8)
    prepare_engine(model, Recipe(), "trainer", dials)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.2)
    gaps, _ = differences(*samplers(model, "nvfp4-w4a16", each_device, dials))
    assert gaps.quantile(0.8) < 0.04


def test_a_prompt_is_read_once_and_finished_responses_leave_the_batch():
    plain, static = samplers(tiny_model("qwen3", **GROUPED_QUERIES), "bf16", "cpu")
    shapes = []
    static.model.register_forward_pre_hook(
        lambda _, __, x: shapes.append(x["input_ids"].shape), with_kwargs=True
    )
    gaps, _ = differences(plain, static, samples=24, steps=70, stop=(1, 2))
    assert shapes[:2] == [(3, 16), (72, 1)] and shapes[-1] == (18, 1) and gaps.max() < 0.15


def test_one_recording_serves_prompts_of_other_widths(each_device):
    plain, static = samplers(tiny_model("granitemoe"), "bf16", each_device)
    decoders = set()
    for lengths in ((40, 9), (1, 1), (5, 20)):
        prompts = [tokens(length, seed=at).tolist() for at, length in enumerate(lengths)]
        gaps, rerouted = differences(plain, static, prompts, 24, 40, (1, 2, 3))
        assert gaps.quantile(0.9) < 0.04 and rerouted < 0.1
        decoders.add(static.decoders.latest)
    assert len(decoders) == 1


def test_a_deep_testbed_is_fused_and_its_prompts_are_recorded_too(each_device):
    plain, static = samplers(tiny_model(num_hidden_layers=5, initializer_range=0.05), "bf16", each_device)
    for seed in (0, 1):
        gaps, rerouted = differences(plain, static, tokens(3, 4, seed=seed).tolist(), 24, 40, (1, 2, 3))
        assert gaps.quantile(0.9) < 0.02 and rerouted < 0.15
    decoder = static.decoders.latest
    assert isinstance(decoder._cache, GroupedCache) and {0, 72} <= set(decoder._replays)


@pytest.mark.parametrize("family", ["qwen3_moe", "deepseek_v3", "mixtral"])
def test_only_a_router_that_computes_as_qwens_is_replaced(family):
    router = samplers(tiny_model(family), "bf16", "cpu")[1].model.model.layers[1].mlp.gate
    assert ("forward" in vars(router)) == (family == "qwen3_moe")


class Mine(NVFP4):
    pass


@pytest.mark.parametrize(
    ("family", "recipe", "cause"),
    [
        ("qwen3", Recipe(weights=Mine()), "Mine is not built in"),
        ("falcon", Recipe(), "FalconForCausalLM is not a plain decoder"),
    ],
)
def test_what_cannot_be_recorded_takes_the_plain_loop_and_says_so_once(caplog, family, recipe, cause):
    plain, static = samplers(tiny_model(family), recipe, "cpu")
    for seed in range(2):
        expected, found = (each.generate(PROMPTS, 2, 4, 1.0, [1], seed) for each in (plain, static))
        assert found.log_probs.equal(expected.log_probs)
    assert caplog.messages == [f"Sampling without CUDA graphs, which is slower: {cause}."]


@pytest.mark.gpu
def test_a_hook_that_waits_for_the_gpu_is_found_before_it_is_recorded(caplog):
    def peek(module, inputs, output):
        output.max().item()

    plain, static = samplers(tiny_model("qwen3"), "bf16", "cuda")
    static.model.lm_head.register_forward_hook(peek)
    expected, found = (each.generate(PROMPTS, 2, 4, 1.0, [1]) for each in (plain, static))
    assert "`peek` in test_static.py waits for the GPU" in caplog.text
    assert found.tokens[:, 0].equal(expected.tokens[:, 0])
