"""The sampler: a second copy of the model that holds its quantized weights as packed codes and decodes token by token.

Unless a run asks for drift or a fused norm, nothing is done to make it differ from the trainer. Its gap comes from its
recipe and from decoding with a KV cache, which rounds differently from one pass over the whole sequence.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from nvfp4_rl.models.apply import prepare_engine
from nvfp4_rl.models.hooks import Hook, Records
from nvfp4_rl.models.lora import plain_name
from nvfp4_rl.models.outline import blank_model
from nvfp4_rl.models.routing import Routing
from nvfp4_rl.quant.kernels import Quantized
from nvfp4_rl.quant.kernels.attention import repeatable_kernels
from nvfp4_rl.rollout.decode import Request, decode
from nvfp4_rl.rollout.routes import Likeliest, RouteLog
from nvfp4_rl.rollout.static import Decoders
from nvfp4_rl.spec.adoption import Dials
from nvfp4_rl.spec.recipe import Recipe

_PROMPT_BUCKET = 16  # prompts of unequal lengths are padded to a multiple of this, so that a graph is reused


@dataclass(frozen=True)
class Rollout:
    """On the CPU, each (prompts * samples, max_tokens), a prompt's samples together. Padding is 0.

    mask: true up to and including the stop token. log_probs: under the distribution that was sampled from.
    routes: the experts of each prompt's tokens and then its response's, (rows, positions, layers, top_k).
    records, top_tokens, top_log_probs: on the device, after `Sampler.keep_for_trainer`, and until its next batch.
    """

    tokens: Tensor
    log_probs: Tensor
    mask: Tensor
    routes: Tensor | None = None
    records: Records | None = None
    top_tokens: Tensor | None = None
    top_log_probs: Tensor | None = None

    def responses(self) -> list[list[int]]:
        return [
            row[:length] for row, length in zip(self.tokens.tolist(), self.mask.sum(1).tolist(), strict=True)
        ]


def noise_of(seed: int, rows: int, max_tokens: int) -> Tensor:
    return torch.rand(rows, max_tokens, generator=torch.Generator().manual_seed(seed))


class Sampler:
    """It has no weights until the first `load_weights`. `static` defaults to true on a GPU, where it can."""

    def __init__(
        self,
        config: Any,
        recipe: Recipe,
        device: torch.device,
        static: bool | None = None,
        dials: Dials | None = None,
        hooks: Sequence[Hook] = (),
    ) -> None:
        model = blank_model(config, device).requires_grad_(False)
        self.model, self.device, self._dials = model, device, dials or Dials()
        self.installation = prepare_engine(model, recipe, "sampler", self._dials, hooks)
        self.matmuls = self.installation.matmuls
        self._sizes = {plain_name(name): parameter.numel() for name, parameter in model.named_parameters()}
        self._packed = {slot.name: m for m in self.matmuls if m.how.weights for slot in m.weight.slots}
        for name, parameter in model.named_parameters():
            parameter.data = parameter.new_empty(
                0 if plain_name(name) in self._packed else parameter.shape, dtype=torch.bfloat16
            )
        self._tensors = {plain_name(name): x for name, x in model.state_dict().items()}
        self._routing = Routing(model)
        self._likeliest: Likeliest | None = None
        static = device.type == "cuda" if static is None else static
        self.decoders = Decoders(model, self.installation, self._dials) if static else None

    def keep_for_trainer(self, top_k: int | str | None = None) -> None:
        """Before the first batch: keep what hooks record, and the `top_k` likeliest tokens, or `all`."""
        self.installation.padding.latest = {}
        if top_k:
            k = top_k if isinstance(top_k, int) else None
            self._likeliest = Likeliest(self.model, k, self.device, bool(self._dials.exact_positions))

    @torch.no_grad()
    def load_weights(self, weights: Iterable[tuple[str, Tensor | Quantized]]) -> None:
        """Take a whole state dict. Weights are cast to BF16 and then quantized, as in the trainer's forward pass.

        A matmul may also come quantized, as one stack under the name of its first parameter.
        """
        missing, waiting = set(self._tensors), {}
        for name, tensor in ((plain_name(name), x) for name, x in weights):
            if isinstance(tensor, Quantized):
                self._packed[name].hold_codes(tensor)
                missing -= {slot.name for slot in self._packed[name].weight.slots}
                continue
            missing.remove(name)
            if (matmul := self._packed.get(name)) is None:
                self._tensors[name].copy_(tensor)
                continue
            waiting[name] = tensor.to(self.device)
            if all(slot.name in waiting for slot in matmul.weight.slots):
                matmul.hold([waiting.pop(slot.name) for slot in matmul.weight.slots])
        if missing:
            raise KeyError(f"the weight sync left out {sorted(missing)}")

    def free_cache(self) -> None:
        """Give back the KV cache and the graphs that use it. The next batch makes them again."""
        if self.decoders:
            self.decoders.latest = None

    def bytes_held(self, names: Iterable[str] | None = None) -> int:
        """The memory under the named parameters, or under all of them."""
        chosen = list(self._sizes if names is None else names)
        packed = {self._packed[name] for name in chosen if name in self._packed}
        held = [m.codes for m in packed if m.codes] + [
            x for m in packed for at in m.hooks for x in at.kept.values()
        ]
        return sum(x.nbytes for x in (*held, *(self._tensors[name] for name in chosen)))

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.bytes_held() / sum(self._sizes.values())

    @torch.no_grad()
    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        samples: int,
        max_tokens: int,
        temperature: float,
        stop: Sequence[int],
        seed: int = 0,
        noise: Tensor | None = None,
        given: Tensor | None = None,
    ) -> Rollout:
        """noise: in place of the seed's. given: responses to score by decoding them. Both are (rows, max_tokens)."""
        lengths = torch.tensor([len(prompt) for prompt in prompts])
        width = int(lengths.max())
        if self.decoders and width != lengths.min():
            width += -width % _PROMPT_BUCKET
        noise = noise_of(seed, len(prompts) * samples, max_tokens) if noise is None else noise
        request = Request(
            tokens=torch.tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in prompts]).to(
                self.device
            ),
            mask=(torch.arange(width) >= width - lengths[:, None]).to(self.device),
            noise=noise.to(self.device),
            temperature=temperature,
            stop=torch.tensor(stop, dtype=torch.long, device=self.device),
            given=None if given is None else given.to(self.device),
            exact=bool(self._dials.exact_positions),
        )
        if self._likeliest:
            self._likeliest.begin(width, max_tokens, temperature)
        # Autocast is as in the trainer. On a CPU the attention kernel is not: see docs/training.md.
        kernel = (
            sdpa_kernel(SDPBackend.MATH)
            if self.device.type == "cpu"
            else repeatable_kernels(width + max_tokens)
        )
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False), kernel:
            decoded, log = self._decode(request)
        tokens, log_probs = (x.cpu() for x in decoded)
        stops = torch.isin(tokens, request.stop.cpu())
        mask = stops.cumsum(1) - stops.long() == 0
        starts = lengths.repeat_interleave(samples)
        padding, read = (x.to(self.device) for x in (width - starts, starts + mask.sum(1) - 1))
        routes = log.unpadded(padding, read, int(lengths.max()) + max_tokens - 1)
        kept = (log.records(padding, read), *log.top(mask))
        return Rollout(tokens * mask, log_probs.masked_fill(~mask, 0.0), mask, routes, *kept)

    def _decode(self, request: Request) -> tuple[tuple[Tensor, Tensor], RouteLog]:
        new_log = partial(
            RouteLog, self._routing, tokens=self.installation.padding, likeliest=self._likeliest
        )
        if self.decoders and (decoded := self.decoders.decode(request, new_log)):
            return decoded
        log = new_log(len(request.noise), request.tokens.shape[1] + request.noise.shape[1])
        return decode(self.model, request, log), log
