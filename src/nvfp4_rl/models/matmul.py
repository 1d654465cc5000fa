"""What stands at a site: a matmul with its weight, its precision and its cached codes; or the KV cache's rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from nvfp4_rl.models.backward import Arithmetic, Operand, QuantizedProduct, quantize_rows
from nvfp4_rl.models.guard import called
from nvfp4_rl.models.hooks import (
    At,
    Hook,
    Tokens,
    acts_at_sites,
    hooked_codes,
    hooked_product,
    hooked_weights,
    load_transform,
    transformed,
)
from nvfp4_rl.quant.kernels import Quantized, fake_quantize, grouped_forward, quantize_stack
from nvfp4_rl.quant.kernels.invariant import with_gradient_of
from nvfp4_rl.spec.recipe import Precision
from nvfp4_rl.spec.sites import ExpertKind, Part, Projection, Side, Site


@dataclass(frozen=True)
class Slot:
    """A parameter, found through its module on each use, because FSDP swaps the tensor."""

    name: str
    module: nn.Module
    attribute: str

    def get(self) -> Tensor:
        tensor: Tensor = getattr(self.module, self.attribute)
        return tensor


@dataclass(frozen=True)
class Weight:
    """The weight of one matmul. Gate and up are one weight, so they share a global scale even if stored apart."""

    slots: tuple[Slot, ...]
    layer: int = 0
    part: Part = "mlp"
    experts: ExpertKind | None = None
    projection: Projection | None = None
    transposed: bool = False

    def site(self, side: Side) -> Site:
        return Site(side, self.layer, self.part, self.experts, self.projection)

    def stack(self, parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        """The slots' tensors as (experts, N, K). A dense matmul is a single expert."""
        parts = [part.mT for part in parts] if self.transposed else list(parts)
        weight = parts[0].to(dtype) if len(parts) == 1 else torch.cat([x.to(dtype) for x in parts], -2)
        return weight if weight.dim() == 3 else weight.unsqueeze(0)


@dataclass(frozen=True)
class Setting:
    """What all the sites of one model share."""

    outliers: int = 1
    tokens: Tokens = field(default_factory=Tokens)
    side: Side = "trainer"
    hooks: Sequence[Hook] = ()

    def hooks_at(self, site: Site, precision: Precision, name: str = "") -> list[At]:
        return [
            At(hook, (name, place), site, precision, self.tokens)
            for place, hook in enumerate(self.hooks)
            if acts_at_sites(hook) and called(hook.covers, site, precision)
        ]

    def matmul(self, weight: Weight, precision: Precision) -> "Matmul":
        if precision.backend == "emulated":
            return Matmul(weight, precision, self)
        from nvfp4_rl.models.native import NativeMatmul

        return NativeMatmul(weight, precision, self)


class Rounding:
    """Keys or values, (rows, heads, positions, width), to what a quantized cache gives back.

    Each head of each token is a row for the quantizer. The gradient passes straight through.
    """

    def __init__(self, precision: Precision, setting: Setting) -> None:
        self.how, self._call = Arithmetic.of(precision), setting.tokens
        self.hooks: list[At] = []
        self._in_turn: list[list[At]] = [[], []]

    def take_hooks(self, keys: list[At], values: list[At]) -> None:
        """It is called for keys and for values in turn."""
        self.hooks, self._in_turn = [*keys, *values], [values, keys]

    def __call__(self, x: Tensor) -> Tensor:
        with torch._C.DisableTorchFunction():
            x = _as_autocast_would(x)
            if self.how.spans_tokens and self._call.real is not None:
                x = torch.where(self._call.real[:, None, :, None], x, 0)
            return with_gradient_of(torch.clone, self._rounded, x)

    def _rounded(self, x: Tensor) -> Tensor:
        fmt, share = self.how.activations, self.how.residual
        assert fmt is not None
        if not (share or self.hooks):
            return fake_quantize(x.flatten(0, -2), fmt).to(x.dtype).view(x.shape)
        by_head = x.transpose(0, 1)  # a head stands where an expert does in a matmul
        self._in_turn.reverse()
        rows, count, hooks = by_head.flatten(0, -2), by_head[0, ..., 0].numel(), self._in_turn[0]
        for at in hooks:
            ends = count * torch.arange(1, len(by_head) + 1, dtype=torch.int32, device=x.device)
            at.begin(rows, ends, torch.arange(len(rows), device=x.device) % count)
        values = hooked_codes(hooks, rows, quantize_rows(rows, fmt, share)).dequantize()
        return (
            (values.sum(1) if share else values).to(x.dtype).view(by_head.shape).transpose(0, 1).contiguous()
        )


class Matmul:
    """Quantizes its weight on every call, unless it is told to `keep_codes` or given codes to `hold`.

    No tensor attribute can tell when a weight has changed: under FSDP2 its identity and version stay the same.
    """

    def __init__(self, weight: Weight, precision: Precision, setting: Setting | None = None) -> None:
        self.weight, self.how, setting = weight, Arithmetic.of(precision), setting or Setting()
        self.outliers = setting.outliers if precision.quantized else 1  # elsewhere they would cancel exactly
        self.precision, self._call = precision, setting.tokens
        self.transform = load_transform(precision.transform)
        self.hooks = setting.hooks_at(weight.site(setting.side), precision, weight.slots[0].name)
        self.keep_codes = False
        self.codes: Quantized | None = None
        self._transposed_codes: Quantized | None = None
        self._held = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the model caches nothing, since nobody can tell it that its weights have changed."""
        uncached = {"keep_codes": False, "codes": None, "_transposed_codes": None}
        return vars(self) if self._held else vars(self) | uncached

    def forget(self) -> None:
        """Drop the cached codes. Whoever set `keep_codes` calls this after each change to the weight."""
        self.codes = self._transposed_codes = None

    def refresh(self) -> None:
        """Instead of `forget`, where a CUDA graph has the addresses of the cached codes: quantize into them."""
        if self.codes:
            weight = self._stack([slot.get() for slot in self.weight.slots], self.codes.dtype)
            _copy(self.codes, quantize_stack(weight, self.codes.format))
            if self._transposed_codes:
                _copy(self._transposed_codes, quantize_stack(weight.mT, self._transposed_codes.format))

    def hold(self, parts: Sequence[Tensor]) -> None:
        """Keep only the codes of these tensors' BF16 cast, and never read the parameters again."""
        assert self.how.weights is not None
        self.hold_codes(quantize_stack(self._stack(parts, torch.bfloat16), self.how.weights))

    def hold_codes(self, codes: Quantized) -> None:
        if self.codes:
            _copy(self.codes, codes)
        else:
            self.codes, self._held = codes, True

    def __call__(self, x: Tensor, ends: Tensor, tokens: Tensor | None = None) -> Tensor:
        """x (rows, K), sorted by expert, to (rows, N). Under autocast, operands are cast before they are quantized.

        ends: int32, the row at which each expert's rows end. tokens: each row's, unless they are the call's in order.
        """
        with torch._C.DisableTorchFunction():  # exact mode and routing replay have nothing to change here
            x = self._with_outliers(_as_autocast_would(x))
            x = transformed(self.transform.activations, x) if self.transform else x
            x = self._call.cleared(x, tokens) if self.how.spans_tokens else x
            for at in self.hooks:
                at.begin(x, ends, tokens)
            return hooked_product(self.hooks, partial(self.multiply, ends=ends), x)

    def multiply(self, x: Tensor, ends: Tensor) -> Tensor:
        if self._held:
            assert self.codes is not None
            return grouped_forward(self._rows(x), self.codes, ends)
        weight = self._stack([slot.get() for slot in self.weight.slots], x.dtype)
        used = self._for_forward(weight)
        if not (torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)):
            return grouped_forward(self._rows(x), used, ends)
        for_backward = self._for_backward(weight, used)
        out: Tensor = QuantizedProduct.apply(x, weight, ends, (self._rows(x), used), for_backward, self.how)
        return out

    def as_linear(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """x (..., K) to (..., N), where the weight is a single expert's."""
        rows = x.reshape(-1, x.shape[-1])
        out: Tensor = self(rows, (_lasting_ends if self._held else _ends)(len(rows), x.device))
        out = out.view(*x.shape[:-1], out.shape[-1])
        return out if bias is None else out + bias.to(out.dtype)

    def _with_outliers(self, x: Tensor) -> Tensor:
        return (
            x if self.outliers == 1 else x * _channel_factors(self.outliers, x.shape[-1], x.dtype, x.device)
        )

    def _stack(self, parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        weight = self.weight.stack(parts, dtype)
        if self.outliers != 1:
            weight = weight / _channel_factors(self.outliers, weight.shape[-1], dtype, weight.device)
        weight = transformed(self.transform.weights, weight) if self.transform else weight
        return hooked_weights(self.hooks, weight)

    def _rows(self, x: Tensor) -> Operand:
        if self.how.activations is None:
            return x
        x = x.detach()
        return hooked_codes(self.hooks, x, quantize_rows(x, self.how.activations, self.how.residual))

    def _for_forward(self, weight: Tensor) -> Operand:
        if self.how.weights is None:
            return weight
        codes = self.codes or quantize_stack(weight.detach(), self.how.weights)
        self.codes = codes if self.keep_codes else None
        return codes

    def _for_backward(self, weight: Tensor, used: Operand) -> Operand:
        if self.how.backward != "quantized":
            return used if self.how.backward == "dequantized" else weight
        if self.how.weights is None:
            return weight.mT
        codes = self._transposed_codes or quantize_stack(weight.detach().mT, self.how.weights)
        self._transposed_codes = codes if self.keep_codes else None
        return codes


def _ends(rows: int, device: torch.device) -> Tensor:
    return torch.full((1,), rows, dtype=torch.int32, device=device)


_lasting_ends = cache(_ends)  # spares a decode step a kernel for each matmul


@cache
def _channel_factors(outliers: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The outlier dial: one input channel in 16 grows by a power of two, and its weights shrink by the same."""
    return torch.where(torch.arange(width, device=device) % 16 == 0, outliers, 1).to(dtype)


def _copy(codes: Quantized, fresh: Quantized) -> None:
    for old, new in zip(codes.tensors, fresh.tensors, strict=True):
        old.copy_(new)


def _as_autocast_would(x: Tensor) -> Tensor:
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x
