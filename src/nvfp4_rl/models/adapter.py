"""An adapter lists the sites in one kind of module, and says how to reach their weights."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers.pytorch_utils import Conv1D

from nvfp4_rl.models import families, lora, patches
from nvfp4_rl.models.matmul import Matmul, Setting, Slot, Weight
from nvfp4_rl.models.outline import modules_in_layers
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.recipe import Precision
from nvfp4_rl.spec.sites import PROJECTIONS, ExpertKind, Part, Projection, Side, Site
from nvfp4_rl.spec.sources import Code

_REGISTERED: list[type["Adapter"]] = []
_SHARED_EXPERT_NAMES = ("shared_expert", "shared_experts", "shared_mlp", "mlp")  # the last in Gemma 4


class Adapter:
    """Defining a subclass registers it. For each part of a module, the latest one that recognises it is used.

    part: `mlp`, `attention` or `experts`.
    projections: the names of the linear layers at each projection. Those that a module has must read the same input,
        and become one matmul, so they share a global scale.

    That is all that a module of linear layers needs. For any other, override `weights` and `forwards`.
    """

    part: Part = "mlp"
    experts: ExpertKind | None = None
    projections: ClassVar[Mapping[Projection, Sequence[str]]] = {}

    def __init_subclass__(cls) -> None:
        valid = PROJECTIONS.get(cls.part, ())
        if not valid or not set(cls.projections) <= set(valid):
            choices = "; ".join(f"{part}: {', '.join(map(str, each))}" for part, each in PROJECTIONS.items())
            raise InputError(f"{cls.__name__}: its part and projections must be among {choices}")
        _REGISTERED.append(cls)

    def __init__(self, name: str, module: Any, layer: int) -> None:
        self.name, self.module, self.layer = name, module, layer
        self.matmuls: list[Matmul] = []

    @classmethod
    def recognises(cls, module: nn.Module) -> bool:
        """By default, if it has a linear layer at every projection."""
        return bool(cls.projections) and all(linears(module, names) for names in cls.projections.values())

    def weights(self) -> list[Weight]:
        """One for each matmul."""
        return [self.joined(projection, names) for projection, names in self.projections.items()]

    def forwards(self) -> Mapping[nn.Module, Callable[..., Any]]:
        """The `forward` that each module gets in place of its own. It calls `matmuls`, one for each of `weights`."""
        groups = [_Joined(matmul) for matmul in self.matmuls]
        return {x: partial(group.project, x) for group in groups for x in group.layers}

    def weight(self, projection: Projection, *parameters: str, transposed: bool = False) -> Weight:
        """From parameters of (N, K) or (experts, N, K), joined along N. `transposed` ones end in (K, N)."""
        owners = [(path, *path.rpartition(".")[::2]) for path in parameters]
        slots = tuple(
            Slot(f"{self.name}.{path}".lstrip("."), self.module.get_submodule(owner), attribute)
            for path, owner, attribute in owners
        )
        return Weight(slots, self.layer, self.part, self.experts, projection, transposed)

    def joined(self, projection: Projection, names: Sequence[str]) -> Weight:
        """From those of these linear layers that the module has."""
        found = linears(self.module, names)
        if not found:
            raise InputError(f"{type(self).__name__}: {self.name} has no linear layer {' or '.join(names)}")
        transposed = isinstance(self.module.get_submodule(found[0]), Conv1D)
        return self.weight(projection, *(f"{name}.weight" for name in found), transposed=transposed)

    def sites(self, side: Side) -> list[Site]:
        return [weight.site(side) for weight in self.weights()]

    def install(self, precisions: Sequence[Precision], setting: Setting) -> None:
        """One precision for each of `sites`."""
        pairs = zip(self.weights(), precisions, strict=True)
        self.matmuls = [setting.matmul(weight, precision) for weight, precision in pairs]
        for module, forward in self.forwards().items():
            patches.override(module, forward=forward)


class RoutedExperts(Adapter):
    """Experts that a router chooses between. Its `topk` runs inside the module named `mixture`."""

    part, experts = "experts", "routed"

    @property
    def count(self) -> int:
        raise NotImplementedError

    @property
    def mixture(self) -> str:
        return self.name

    def watch_routes(self, note: Callable[[Tensor], None]) -> RemovableHandle:
        """Pass each call's experts, (tokens, top_k), to `note`."""
        raise NotImplementedError


class _Joined:
    """Linear layers that are one matmul. Whichever is called first computes all, and the others take their parts."""

    def __init__(self, matmul: Matmul) -> None:
        self._matmul, self.layers = matmul, [slot.module for slot in matmul.weight.slots]
        self._waiting: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def project(self, layer: Any, x: Tensor) -> Tensor:
        if len(self.layers) == 1:
            return self._matmul.as_linear(x, layer.bias)
        if layer not in self._waiting or self._waiting[layer][0] is not x:
            widths = [each.nf if isinstance(each, Conv1D) else each.out_features for each in self.layers]
            parts = self._matmul.as_linear(x).split(widths, dim=-1)
            self._waiting = {each: (x, part) for each, part in zip(self.layers, parts, strict=True)}
        out = self._waiting.pop(layer)[1]
        if layer.bias is not None:
            return out + layer.bias.to(out.dtype)
        # A copy, because a model may view it in another shape, or change it in place. Decoding an MLP needs none.
        decodes_mlp = out.is_cuda and not out.requires_grad and self._matmul.weight.projection == "gate_up"
        return out if decodes_mlp else out.contiguous()


def linears(module: nn.Module, names: Sequence[str]) -> list[str]:
    """Those of these names, which may be dotted, at which the module has a linear layer."""

    def find(owner: Any, name: str) -> Any:
        first, _, rest = name.partition(".")
        child = getattr(owner, "_modules", {}).get(first)
        return find(child, rest) if rest else child

    return [name for name in names if isinstance(find(module, name), nn.Linear | Conv1D)]


def load_adapter(code: Code) -> None:
    """Running the user's file registers the adapters in it."""
    kind = code.load()
    if not (isinstance(kind, type) and issubclass(kind, Adapter)):
        raise InputError(f"{code.path}: {code.name} must be a subclass of nvfp4_rl.Adapter")


def find_adapters(model: nn.Module) -> list[Adapter]:
    """An adapter for each part of each module in the language model's layers."""
    with lora.set_aside(model):
        found = [each for place in modules_in_layers(model) for each in _adapters_of(*place)]
    routed = {adapter.layer for adapter in found if adapter.experts == "routed"}
    for adapter in found:
        beside_experts = adapter.layer in routed and adapter.name.rpartition(".")[2] in _SHARED_EXPERT_NAMES
        if (adapter.part == "mlp" and beside_experts) or (adapter.part == "experts" and not adapter.experts):
            adapter.part, adapter.experts = "experts", "shared" if beside_experts else "routed"
    return found


def find_weights(model: nn.Module) -> list[Weight]:
    return [weight for adapter in find_adapters(model) for weight in adapter.weights()]


def routed_experts(model: nn.Module) -> list[RoutedExperts]:
    return [adapter for adapter in find_adapters(model) if isinstance(adapter, RoutedExperts)]


def _adapters_of(name: str, module: nn.Module, layer: int) -> Iterator[Adapter]:
    _import_families()
    kinds = sorted(_REGISTERED, key=lambda kind: not kind.__module__.startswith(families.__name__))
    by_part = {kind.part: kind for kind in kinds if kind.recognises(module)}
    # An MLP inside a module of experts is one of many, and no dense one.
    if "experts" in by_part or "experts" in name.split("."):
        by_part.pop("mlp", None)
    return (kind(name, module, layer) for kind in by_part.values())


@cache
def _import_families() -> None:
    for family in pkgutil.iter_modules(families.__path__):
        import_module(f"{families.__name__}.{family.name}")
