"""Gives a model one kernel for each run of small operations: most of a decode step's launches and an update's bytes.

A family's own function is replaced only if it is seen to compute the same as the kernel's plain twin.
"""

from collections.abc import Callable
from copy import copy
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nvfp4_rl.models import patches
from nvfp4_rl.models.adapter import RoutedExperts, find_adapters
from nvfp4_rl.models.dials import replace_norms
from nvfp4_rl.quant.kernels import decoding, layers
from nvfp4_rl.quant.kernels.backends import REFERENCE

_ROTATION = "apply_rotary_pos_emb"


def fuse(model: nn.Module, norms: bool = True) -> None:
    if norms:
        replace_norms(model, layers.normed)
    for adapter in find_adapters(model):
        if adapter.part == "attention":
            _fuse_rotation(adapter.module)
        elif adapter.experts == "routed":
            patches.override(adapter.module, nvfp4_rl_fused=True)


def fuse_routers(model: nn.Module) -> None:
    """For a sampler: the experts' scores then have no gradient."""
    for adapter in find_adapters(model):
        if isinstance(adapter, RoutedExperts):
            mixture = model.get_submodule(adapter.mixture)
            if router := next(filter(_is_qwens_router, mixture.children()), None):
                patches.override(router, forward=partial(_routed, router))
            else:
                _TopK().around(mixture)


def _routed(router: Any, x: Tensor) -> tuple[Tensor, ...]:
    logits = F.linear(x.flatten(0, -2), router.weight)
    return logits, *decoding.routed(logits, router.top_k, router.norm_topk_prob)


def _is_qwens_router(router: Any) -> bool:
    if not {"top_k", "norm_topk_prob"} <= set(vars(router)) or list(router.state_dict()) != ["weight"]:
        return False
    (experts, width), twin = router.weight.shape, copy(router)
    noise = torch.randn(32 + experts, width, generator=torch.Generator().manual_seed(0), device="cpu")
    x, twin._parameters = noise[:32], {"weight": noise[32:] / width}  # in FP32, where no two scores tie
    found, expected = twin.forward(x), _routed(twin, x)
    return len(found) == 3 and all(
        a.dtype == b.dtype and a.equal(b) for a, b in zip(found, expected, strict=True)
    )


class _TopK(patches.Interception):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (torch.topk, Tensor.topk) and args[0].is_cuda and args[0].ndim == 2:
            given = dict(zip(("k", "dim", "largest"), args[1:], strict=False)) | kwargs
            if given.get("dim", -1) in (1, -1) and given.get("largest", True):
                return torch.return_types.topk(decoding.largest(args[0], given["k"]))
        return function(*args, **kwargs)


def is_fused(experts: nn.Module) -> bool:
    return "nvfp4_rl_fused" in vars(experts)


def is_swiglu(gate: Callable[[Tensor], Tensor]) -> bool:
    x = torch.cat((_sample(2, 32), 1000 * _sample(2, 32)))  # some families clamp large values
    return gate(x).equal(layers.gated(x, backend=REFERENCE))


def _fuse_rotation(attention: nn.Module) -> None:
    """Its `forward` calls a function of its file, so this one module gets a copy of it that finds ours by that name."""
    forward = type(attention).forward
    own = forward.__globals__.get(_ROTATION)
    if own and "forward" not in vars(attention) and _is_llamas_rotation(own):
        names = forward.__globals__ | {_ROTATION: partial(_rotated, own)}
        twin = FunctionType(forward.__code__, names, None, forward.__defaults__, forward.__closure__)
        twin.__kwdefaults__ = forward.__kwdefaults__
        patches.override(attention, forward=MethodType(twin, attention))


def _rotated(own: Callable[..., Any], *args: Tensor, **kwargs: Any) -> Any:
    """The kernel turns the whole width of a head."""
    plain = len(args) == 4 and not kwargs and len({x.dtype for x in args}) == 1 and args[0].ndim == 4
    fits = plain and args[2].shape[1:] == args[0].shape[2:] == args[1].shape[2:]
    return layers.rotated(*args) if fits else own(*args, **kwargs)


@cache
def _is_llamas_rotation(rotation: Callable[..., Any]) -> bool:
    query, key, cos, sin = _sample(4, 3, 2, 1, 16)
    arguments = query, key, cos[:, 0], sin[:, 0]
    try:
        return all(map(torch.equal, rotation(*arguments), layers.rotated(*arguments, backend=REFERENCE)))
    except (TypeError, RuntimeError):
        return False


def _sample(*shape: int) -> Tensor:
    return torch.arange(torch.Size(shape).numel(), device="cpu").sin().bfloat16().view(shape)
