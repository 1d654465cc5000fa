"""The fast twin of `decode`: fixed shapes, so that a GPU replays each step as a CUDA graph.

Its KV caches never move or grow, so that a graph can hold their addresses.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from nvfp4_rl.models import patches
from nvfp4_rl.models.apply import Installation
from nvfp4_rl.models.attention import attending, is_plain_decoder, sees_all_before, window_of
from nvfp4_rl.models.fused import fuse, fuse_routers
from nvfp4_rl.models.graphs import (
    UnrecordableError,
    foreign_code,
    has_static_shapes,
    recorded,
    rehearse,
    stays_unfused,
)
from nvfp4_rl.quant.kernels import decoding
from nvfp4_rl.rollout.decode import Request
from nvfp4_rl.rollout.routes import RouteLog
from nvfp4_rl.spec.adoption import Dials

_STEPS_BETWEEN_CHECKS = 32  # asking which sequences have stopped makes the host wait
_FEWEST_ROWS = 16  # a smaller batch is no faster
_LEAST_PROMPT_ROOM = 128

Decoded = tuple[Tensor, Tensor]


class Call(NamedTuple):
    """One call of the model. If it reads the prompts, each of its sequences may stand for several `rows`.

    slots: of its tokens, where a prompt's last is before `width`, (1,). padding, going: (sequences, 1).
    """

    prefill: bool
    rows: Tensor
    slots: Tensor
    width: Tensor
    padding: Tensor
    going: Tensor

    def mask(self, keys: Tensor, window: int | None = None) -> Tensor:
        """(sequences, 1, slots, keys), to be added to the scores."""
        query = self.slots[:, None]
        # A padding token sees itself, so that no row of the softmax is empty.
        visible = (keys <= query) & ((keys >= self.padding[:, None]) | (keys == query))
        visible = visible & (keys > query - window) if window else visible
        return torch.zeros_like(visible, dtype=torch.bfloat16).masked_fill_(~visible, -torch.inf)[:, None]


class MaskedCache:
    """For a model's own attention, whatever it is. Each step reads all the slots of every row, under a mask."""

    def __init__(self, config: Any, rows: int, length: int) -> None:
        self._config, self._rows, self._window = config, rows, window_of(config, length)
        # Attention kernels want a multiple of 16, and would otherwise pad the mask in every layer.
        self._length = -(-length // 16) * 16
        self._layers: dict[int, list[Tensor]] = {}

    @contextmanager
    def serving(self, call: Call) -> Iterator[Any]:
        """Yields the model's `attention_mask`."""
        self._slots, keys = call.slots, torch.arange(self._length, device=call.slots.device)
        kinds = set(getattr(self._config, "layer_types", None) or ())
        if self._window and len(kinds) > 1:
            yield {"full_attention": call.mask(keys), "sliding_attention": call.mask(keys, self._window)}
        else:
            yield call.mask(keys, self._window)

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any) -> list[Tensor]:
        if layer not in self._layers:
            self._layers[layer] = [
                x.new_zeros(self._rows, x.shape[1], self._length, x.shape[3]) for x in (keys, values)
            ]
        copies = self._rows // len(keys)
        for store, x in zip(self._layers[layer], (keys, values), strict=True):
            groups = store.unflatten(0, (-1, copies))
            groups.index_copy_(3, self._slots, x[:, None].expand(-1, copies, -1, -1, -1))
        return [store[::copies] for store in self._layers[layer]]


class GroupedCache:
    """For plain causal attention, which it computes itself. It holds a prompt once for all its samples.

    A step may take any of the rows, and reads only the slots that are filled, of those that are still going.
    """

    def __init__(self, model: Any, rows: int, prompt_room: int, response_room: int) -> None:
        self._modules, self._config = attending(model, _attention)
        self._rows, self._prompt_room, self._response_room = rows, prompt_room, response_room
        self._layers: list[tuple[list[Tensor], list[Tensor]]] = []

    @contextmanager
    def serving(self, call: Call) -> Iterator[Any]:
        """Yields the model's `attention_mask`."""
        self._prefill, self._updated, self._attended = call.prefill, 0, 0
        if call.prefill:
            self._mask = call.mask(call.slots)
        else:
            self._mask = call.rows.new_zeros(len(call.rows), 1, 1, 1, dtype=torch.bfloat16)
            first = torch.where(call.going, call.padding, call.width)[:, 0]
            own = (call.slots[-1] - call.width) * call.going[:, 0]
            self._spans = torch.stack((call.rows, first, call.width.expand_as(own), own), 1)
        with patches.overridden(self._modules, config=self._config, nvfp4_rl_cache=self):
            yield self._mask
        if not 0 < self._updated <= self._attended:
            raise UnrecordableError("its attention does not go through transformers' attention interface")

    def update(self, keys: Tensor, values: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
        """They are stored when they are attended to."""
        self._updated += 1
        return keys, values

    def attend(
        self, module: nn.Module, query: Tensor, new: list[Tensor], mask: Tensor, scale: float
    ) -> Tensor:
        if mask is not self._mask:
            raise UnrecordableError("its attention has a mask of its own")
        if self._attended == len(self._layers):
            prompts = [x.new_zeros(*x.shape[:2], self._prompt_room, x.shape[3]) for x in new]
            responses = [x.new_zeros(self._rows, x.shape[1], self._response_room, x.shape[3]) for x in new]
            self._layers.append((prompts, responses))
        prompts, responses = self._layers[self._attended]
        self._attended += 1
        if not self._prefill:
            return decoding.attended(query, new, prompts, responses, self._spans, scale)
        for store, x in zip(prompts, new, strict=True):
            store[:, :, : x.shape[2]] = x
        return sdpa_attention_forward(module, query, new[0], new[1], mask, scaling=scale)[0]


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    new, scale = [key.bfloat16(), value.bfloat16()], scaling or query.shape[-1] ** -0.5  # as autocast would
    return module.nvfp4_rl_cache.attend(module, query.bfloat16(), new, attention_mask, scale), None


class Decoders:
    """Keeps the decoder of the latest request, and so one KV cache at a time.

    Exact mode keeps its own arithmetic, and so does a shallow testbed.
    """

    def __init__(self, model: Any, installation: Installation, dials: Dials) -> None:
        self._model, self._mark_padding = model, installation.spans_tokens
        self._config = model.config.get_text_config(decoder=True)
        self._fused = not (dials.exact_positions or stays_unfused(model))
        self._key: tuple[Any, ...] = ()
        self.latest: StaticDecoder | None = None
        self.obstacle: str | None = None
        if name := foreign_code(installation):
            self._give_up(f"{name} is not built in")
        elif not is_plain_decoder(model):
            self._give_up(f"{type(model).__name__} is not a plain decoder")
        elif self._fused:
            fuse(model, norms=not dials.fused_norm)
            fuse_routers(model)

    def decode(
        self, request: Request, log: Callable[[int, int], RouteLog]
    ) -> tuple[Decoded, RouteLog] | None:
        """As `decode`, or None if the model cannot be recorded. `log` makes one for so many rows and slots."""
        if self.obstacle:
            return None
        (rows, steps), room = request.noise.shape, request.tokens.shape[1]
        grouped = self._fused and sees_all_before(self._model, room + steps)
        if _takes_any_width(self._model, grouped):
            room = max(1 << (room - 1).bit_length(), _LEAST_PROMPT_ROOM)
        sizes = (grouped, rows, steps, room, request.samples)
        key = (*sizes, request.temperature, request.given is None, *request.stop.tolist())
        if self.latest is None or key != self._key:
            self._key, self.latest = key, None
            cache = (
                GroupedCache(self._model, rows, room, steps)
                if grouped
                else MaskedCache(self._config, rows, room + steps)
            )
            routes = log(rows, room + steps)
            self.latest = StaticDecoder(self._model, request, cache, routes, self._mark_padding, self._fused)
        try:
            return self.latest(request), self.latest.routes
        except UnrecordableError as error:
            self._give_up(str(error))
        except AttributeError as error:
            if not isinstance(error.obj, GroupedCache | MaskedCache):
                raise
            self._give_up(f"{type(self._model).__name__} asks its cache for `{error.name}`")
        return None

    @property
    def note(self) -> str | None:
        return self.obstacle and f"Sampling without CUDA graphs, which is slower: {self.obstacle}."

    def _give_up(self, obstacle: str) -> None:
        self.obstacle, self.latest = obstacle, None
        logging.getLogger(__name__).warning(self.note)


def _takes_any_width(model: Any, grouped: bool) -> bool:
    """Whether one decoder serves prompts of many widths. It then reads them without a graph."""
    return grouped and not has_static_shapes(model)


class StaticDecoder:
    """Decodes requests that fit its cache, and have the shapes, temperature and stop tokens of the first.

    A stage reads one column of its tables and writes the next, so running it again, to record it, changes nothing.
    """

    def __init__(
        self,
        model: Any,
        first: Request,
        cache: GroupedCache | MaskedCache,
        routes: RouteLog,
        mark_padding: bool,
        fused: bool,
    ) -> None:
        self._model, self._cache, self.routes = model, cache, routes
        self._mark_padding, self._fused, self._device = mark_padding, fused, first.noise.device
        given = None if first.given is None else torch.zeros_like(first.given)
        self._request = replace(first, noise=torch.zeros_like(first.noise), given=given)
        self._tokens = torch.zeros_like(first.noise, dtype=torch.long)
        self._log_probs = torch.zeros_like(first.noise)
        self._going = torch.zeros_like(first.noise, dtype=torch.bool)  # after each token
        self._rows = torch.arange(len(first.noise), device=self._device)  # those that are going come first
        self._padding = self._rows.new_zeros(len(self._rows), 1)
        self._step, self._width = self._rows.new_zeros(1), self._rows.new_zeros(1)
        # With cuBLAS the last bits depend on the batch, and the `gpu` runs read a prompt for each sample.
        self._copies = first.samples if stays_unfused(model) else 1
        self._prompts = first.tokens.repeat_interleave(self._copies, 0)
        self._replays: dict[int, Callable[[], None]] = {}

    def __call__(self, request: Request) -> Decoded:
        (rows, steps), grouped = request.noise.shape, isinstance(self._cache, GroupedCache)
        self._padding.copy_((~request.mask).sum(1, keepdim=True).repeat_interleave(request.samples, 0))
        self._width.fill_(request.tokens.shape[1])
        self._request.noise.copy_(request.noise)
        if self._request.given is not None and request.given is not None:
            self._request.given.copy_(request.given)
        torch.arange(rows, out=self._rows)
        self._step.zero_()
        self._going.zero_()
        if _takes_any_width(self._model, grouped):
            self._prefill(request.tokens)
        else:
            self._prompts.copy_(request.tokens.repeat_interleave(self._copies, 0))
            self._replay(0, partial(self._prefill, self._prompts))
        for step in range(1, steps):
            if step % _STEPS_BETWEEN_CHECKS == 0:
                going = self._going[:, step - 1]
                if not (count := int(going.sum())):
                    break
                while grouped and max(count, _FEWEST_ROWS) <= rows // 2:
                    rows //= 2
                    self._rows.copy_((~going).argsort(stable=True))
            self._step.add_(1)
            self._replay(rows, partial(self._decode_step, rows))
        return self._tokens, self._log_probs

    def _replay(self, rows: int, stage: Callable[[], None]) -> None:
        if rows not in self._replays:
            rehearse(self._device, stage)
            (self._replays[rows],) = recorded(self._device, stage)
        self._replays[rows]()

    def _prefill(self, prompts: Tensor) -> None:
        padding = self._padding[:: len(self._rows) // len(prompts)]
        slots, going = torch.arange(prompts.shape[1], device=self._device), torch.ones_like(padding).bool()
        logits = self._read(prompts, Call(True, self._rows, slots, self._width, padding, going))
        self._choose(logits.repeat_interleave(len(self._rows) // len(prompts), 0), self._rows, going[:1])

    def _decode_step(self, count: int) -> None:
        rows, previous = self._rows[:count], self._step - 1
        latest, going = (table[rows[:, None], previous] for table in (self._tokens, self._going))
        call = Call(False, rows, self._width + previous, self._width, self._padding[rows], going)
        self._choose(self._read(latest, call), rows, going)

    def _read(self, ids: Tensor, call: Call) -> Tensor:
        marks = {"real_tokens": (call.slots >= call.padding) & call.going} if self._mark_padding else {}
        with self._cache.serving(call) as mask:
            logits: Tensor = self._model(
                input_ids=ids,
                attention_mask=mask,
                position_ids=(call.slots - call.padding).clamp(min=0),
                past_key_values=self._cache,
                use_cache=True,
                logits_to_keep=1,
                **marks,
            ).logits[:, -1]
        self.routes.note(call.rows, call.slots)
        return logits

    def _choose(self, logits: Tensor, rows: Tensor, going: Tensor) -> None:
        request, cells = self._request, (rows[:, None], self._step)
        if self._fused and request.given is None:
            tokens, log_probs = decoding.drawn(logits, request.noise[cells], request.temperature)
        else:
            tokens, log_probs = request.choose(logits, lambda table: table[cells])
        self._tokens[cells], self._log_probs[cells] = tokens, log_probs
        self._going[cells] = going & (tokens != request.stop).all(-1, keepdim=True)
