"""What verl loads through `model.external_lib`: a training engine that applies the recipe, and our sampler.

The recipe arrives in verl's own configuration, under `model.override_config`: see `spec/adoption.py`.
"""

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.nn.utils.rnn import pad_sequence
from verl.utils.device import get_device_id, get_device_name
from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplicaRegistry

from nvfp4_rl.models import patches
from nvfp4_rl.models.adapter import load_adapter
from nvfp4_rl.models.apply import AppliedRecipe, prepare_engine
from nvfp4_rl.models.attention import can_pack, sees_all_before
from nvfp4_rl.models.fused import fuse
from nvfp4_rl.models.graphs import can_record, has_static_shapes, stays_unfused
from nvfp4_rl.models.hooks import Hook, Records
from nvfp4_rl.models.outline import attention_of
from nvfp4_rl.models.routing import Routing
from nvfp4_rl.rollout.decode import stop_tokens
from nvfp4_rl.rollout.sampler import Sampler
from nvfp4_rl.spec.adoption import ADAPTER_KEY, RECIPE_KEY, ROLLOUT_NAME, Dials
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.model import Model
from nvfp4_rl.spec.recipe import Recipe
from nvfp4_rl.spec.recipe_yaml import parse_recipe
from nvfp4_rl.spec.rollout_engines import rollout_settings
from nvfp4_rl.spec.run import resolve
from nvfp4_rl.spec.section import Place
from nvfp4_rl.spec.sources import Code
from nvfp4_rl.training import packing, padded, platform, verl_private
from nvfp4_rl.training.cluster.replica import SamplerReplica
from nvfp4_rl.training.cluster.server import Batch, Response
from nvfp4_rl.training.replayed import ReplayedModel

REPLAY_KEY = "nvfp4_rl_replay"  # true asks for `replayed.py` in place of FSDP2, on a single rank
PACK_KEY = "nvfp4_rl_pack"  # true asks for `packing.py`, which a real model on a GPU gets without asking
LATE_KEY = "nvfp4_rl_late"  # true starts both engines in BF16, for `Job` to install the recipe with its hooks
_GREEDY = 1e-6  # the temperature that stands in for 0


def _recipe(model_config: Any) -> Recipe:
    """The job's recipe. Its own adapter, if it names one, is registered on the way."""
    if ADAPTER_KEY in model_config.override_config:
        load_adapter(Code.find(json.loads(model_config.override_config[ADAPTER_KEY]), Path()))
    if RECIPE_KEY not in model_config.override_config:
        raise InputError(
            f"the plugin needs a recipe: +actor_rollout_ref.model.override_config.{RECIPE_KEY}=NAME"
        )
    if model_config.override_config.get(LATE_KEY):
        return Recipe()
    text = str(model_config.override_config[RECIPE_KEY])
    return parse_recipe(json.loads(text) if text.startswith("{") else text, Place(Path(RECIPE_KEY)))


def _require_other_engine_can_serve(model_config: Any) -> None:
    """In a user's own job. An engine is not told which rollout it feeds, so this asks of SGLang, which can do most."""
    path = str(model_config.path)
    model = Model.of(path, None, "", model_config.hf_config.to_dict(), path)
    if problems := rollout_settings(
        resolve(_recipe(model_config), model), model.family, "sglang"
    ).unsupported:
        raise InputError(
            f"this recipe needs actor_rollout_ref.rollout.name={ROLLOUT_NAME}. {' '.join(problems)}"
        )


# A vendor's engine takes precedence over verl's default for the device.
@EngineRegistry.register("language_model", backend="fsdp2", device=["cpu", "cuda"], vendor=["cpu", "nvidia"])
class RecipeEngine(verl_private.EngineHooks, FSDPEngineWithLMHead):
    feeds_our_sampler = False  # verl tells an engine nothing of its rollout, so `SamplerRollout` sets this
    hooks: Sequence[Hook] = ()
    records: Records | None = None  # the sampler's, of the batch in hand

    @property
    def applied(self) -> AppliedRecipe:
        return self.installation.applied

    def build(self, module: Any, shard: Callable[[Any], Any]) -> Any:
        """Applies the recipe, to the module itself under FSDP2, or to the copy that is replayed in its place."""
        if self.adapts_weights():
            raise InputError("a recipe cannot be combined with verl's own LoRA, or with its `qat`")
        config = self.model_config.hf_config
        recipe, dials = _recipe(self.model_config), Dials.of(config)
        self.replayed = self.packs = False
        if getattr(config, REPLAY_KEY, False) and has_static_shapes(module):
            stand_in = ReplayedModel(module.to(get_device_name()), recipe, dials)
            self.replayed = can_record(module, stand_in.installation)
        if self.replayed:
            if self._fuses(module):
                fuse(stand_in.model)
            # The masters compute nothing, so their mode means nothing.
            patches.override(module, forward=stand_in.forward, train=lambda mode=True: module)
            self.installation, self.routing = stand_in.installation, stand_in.routing
            self.weights_changed = stand_in.weights_changed
            return module
        if getattr(config, PACK_KEY, self._fuses(module)) and not dials.exact_positions:
            self.packs = torch.distributed.get_world_size() == 1 and can_pack(module)
        self.install(module, recipe)
        self.routing = Routing(module)
        return shard(module)

    def install(self, module: Any, recipe: Recipe) -> None:
        """In place of any earlier recipe, also once FSDP has the module."""
        dials = Dials.of(self.model_config.hf_config)
        self.installation = prepare_engine(module, recipe, "trainer", dials, self.hooks)
        if self._fuses(module):
            fuse(module)
        if not self.engine_config.forward_only:  # a reference model is offloaded, and its codes would not be
            self.applied.cache_weights()
        self.weights_changed = self.applied.weights_changed

    def _fuses(self, module: Any) -> bool:
        exact = Dials.of(self.model_config.hf_config).exact_positions
        return get_device_name() == "cuda" and not (exact or stays_unfused(module))

    @contextmanager
    def plain_parameters(self) -> Iterator[None]:
        """For a user's metric, on one rank: the module holds ordinary tensors, which share the masters' memory."""
        slots = [(x, *named) for x in self.module.modules() for named in x.named_parameters(recurse=False)]
        plain = {master: nn.Parameter(whole(master.detach()), master.requires_grad) for *_, master in slots}
        self.installation.padding.given = None  # a call on other tokens has no records
        for owner, name, master in slots:
            setattr(owner, name, plain[master])
        try:
            yield
        finally:
            getattr(self.module, "reshard", lambda: None)()  # if the metric has called it
            for owner, name, master in slots:
                setattr(owner, name, master)

    def optimizer_step(self) -> float:
        grad_norm: float = super().optimizer_step()
        self.weights_changed()
        return grad_norm

    def load_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        super().load_checkpoint(*args, **kwargs)
        self.weights_changed()

    def get_per_tensor_param(self, *args: Any, **kwargs: Any) -> tuple[Iterator[tuple[str, Tensor]], None]:
        if self.feeds_our_sampler:
            return self.whole_weights(), None
        _require_other_engine_can_serve(self.model_config)
        split, _ = super().get_per_tensor_param(*args, **kwargs)
        # An engine that quantizes must start from the BF16 cast, as the forward pass does.
        return ((name, x.bfloat16() if x.dim() > 1 else x) for name, x in split), None

    def whole_weights(self) -> Iterator[tuple[str, Tensor]]:
        """The state dict, gathered from all ranks, and not split into one key per expert as verl's is."""
        return ((name, whole(tensor)) for name, tensor in self.module.state_dict().items())

    def prepare_model_inputs(self, micro_batch: Any) -> Any:
        if padded.is_padded(micro_batch):
            self.installation.padding.given = (self.records, micro_batch["samples"]) if self.records else None
            if self.packs and sees_all_before(self.module, micro_batch["sequences"].shape[1]):
                return packing.model_inputs(micro_batch, self.installation)
            return padded.model_inputs(micro_batch, self.replayed, self.installation.spans_tokens)
        inputs, output_args = super().prepare_model_inputs(micro_batch)
        if "routes" in micro_batch:
            inputs["routes"] = pad_sequence(list(micro_batch["routes"].unbind()), batch_first=True)
        return inputs, output_args

    def prepare_model_outputs(
        self, output: Any, output_args: Any, micro_batch: Any, logits_processor_func: Any
    ) -> Any:
        if isinstance(output_args, tuple):
            return packing.model_outputs(output.logits, output_args, micro_batch)
        # FP32 before the temperature and the log-softmax, as in the sampler. verl's fused kernels give no logits.
        if getattr(output, "logits", None) is not None:
            output.logits = output.logits.float()
        if padded.is_padded(micro_batch):
            return padded.model_outputs(output.logits, output_args, micro_batch)
        return super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)


def whole(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, DTensor):
        return tensor
    if tensor.device_mesh.size() == 1:
        return tensor.to_local()
    return cast(DTensor, tensor.to(get_device_id())).full_tensor()


class SamplerRollout(BaseRollout):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        RecipeEngine.feeds_our_sampler = True
        self._config = copy.deepcopy(self.model_config.hf_config)
        self._config._attn_implementation = attention_of(self._config.model_type)
        recipe, self._dials = _recipe(self.model_config), Dials.of(self._config)
        self.sampler = Sampler(self._config, recipe, torch.device(get_device_name()), dials=self._dials)
        self._bf16: Sampler | None = None
        self._version: int | None = None
        self._random = torch.Generator().manual_seed(self.config.seed + torch.distributed.get_rank())

    async def update_weights(
        self, weights: Iterable[tuple[str, Tensor]], global_steps: int | None = None, **kwargs: Any
    ) -> None:
        self.sampler.load_weights(weights)
        self._version = global_steps

    def hold_bf16(self, weights: Iterable[tuple[str, Tensor]] | None) -> None:
        """Keep a second sampler, which quantizes nothing, to evaluate with; or with None, drop it."""
        self._bf16 = None
        if weights is not None:
            self._bf16 = Sampler(self._config, Recipe(), self.sampler.device, False, self._dials)
            self._bf16.load_weights(weights)

    def respond(self, batch: Batch) -> list[Response]:
        """On Ray: what this rank's server asks for."""
        sampler = self._bf16 if batch.bf16 else self.sampler
        assert sampler is not None
        shape = (len(batch.prompts) * batch.samples, batch.max_tokens)
        noise = torch.tensor(batch.noise) if batch.noise else torch.rand(shape, generator=self._random)
        temperature, stop = batch.temperature or _GREEDY, stop_tokens(self.model_config)
        rollout = sampler.generate(
            batch.prompts, batch.samples, batch.max_tokens, temperature, stop, noise=noise
        )
        if not has_static_shapes(sampler.model):
            sampler.free_cache()  # the update needs the room
        responses = [
            Response(tokens, log_probs[: len(tokens)], {"global_steps": self._version})
            for tokens, log_probs in zip(rollout.responses(), rollout.log_probs.tolist(), strict=True)
        ]
        if batch.routes and rollout.routes is not None:
            for row, response in enumerate(responses):
                read = len(batch.prompts[row // batch.samples]) + len(response.token_ids) - 1
                response.routed_experts = rollout.routes[row, :read].numpy()
        return responses

    async def resume(self, tags: list[str]) -> None:
        """The sampler never sleeps: it shares the trainer's process and allocator."""

    async def release(self) -> None:
        """As `resume`."""


verl_private.register_rollout(ROLLOUT_NAME, SamplerRollout)
RolloutReplicaRegistry.register(ROLLOUT_NAME, lambda: SamplerReplica)
verl_private.pad_in_loss(padded.as_rectangle)
verl_private.patch_models_only_on_request()
platform.join_cpu_ranks()
