"""CUDA graphs: a small model's kernels finish sooner than Python can launch them, so they are recorded once."""

import traceback
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch

from nvfp4_rl.models.apply import Installation
from nvfp4_rl.models.guard import is_ours
from nvfp4_rl.models.matmul import Matmul

_WIDEST_TESTBED = 512
_DEEPEST_UNFUSED = 4


class UnrecordableError(Exception):
    """Its message says what keeps a model out of a CUDA graph."""


def has_static_shapes(model: Any) -> bool:
    """Whether the model is a testbed, a narrow Qwen2 or Qwen2-MoE. Only there does training too run as CUDA graphs."""
    config = model.config
    narrow = config.model_type in ("qwen2", "qwen2_moe") and config.hidden_size <= _WIDEST_TESTBED
    return narrow and not getattr(config, "use_sliding_window", False)


def stays_unfused(model: Any) -> bool:
    """A shallow testbed keeps transformers' own operations, because the published `gpu` runs have their rounding."""
    return has_static_shapes(model) and model.config.num_hidden_layers <= _DEEPEST_UNFUSED


def can_record(model: Any, installation: Installation) -> bool:
    """Whether the trainer's passes can be."""
    return has_static_shapes(model) and foreign_code(installation) is None


def foreign_code(installation: Installation) -> str | None:
    """The name of a user's format, transform or hook, or of a subclass of the matmul. A replay would skip it."""
    sites = installation.sites
    formats = [fmt for x in sites for fmt in (x.how.weights, x.how.activations, x.how.gradients) if fmt]
    foreign = [
        *(x for x in installation.matmuls if type(x) is not Matmul),
        *(fmt for fmt in formats if not fmt.built_in),
        *(x.transform for x in installation.matmuls if x.transform and not is_ours(type(x.transform))),
        *(at.hook for x in sites for at in x.hooks if not at.hook.recordable),
    ]
    return type(foreign[0]).__name__ if foreign else None


def rehearse(device: torch.device, stage: Callable[[], None]) -> None:
    """Refuse a stage that waits for the device, before its recording fails and leaves CUDA's state broken."""
    if device.type != "cuda":
        return
    with torch.random.fork_rng([device]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        stage()  # which may wait this once, to fill a table
        torch.cuda.set_sync_debug_mode("error")
        try:
            stage()
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise UnrecordableError(
                f"`{place.name}` in {Path(place.filename).name} waits for the GPU"
            ) from None
        finally:
            torch.cuda.set_sync_debug_mode("default")


def recorded(device: torch.device, *stages: Callable[[], None]) -> list[Callable[[], None]]:
    """A function for each stage that replays it. On a CPU, which tests the same code, the stages themselves.

    Stages read and write only tensors that outlive them. Each is run once for real, to compile and allocate.
    """
    if device.type != "cuda":
        return list(stages)
    stream, pool = _side_stream(torch.cuda.current_device()), torch.cuda.graph_pool_handle()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), torch.random.fork_rng([device]):
        for stage in stages:
            stage()
    torch.cuda.current_stream().wait_stream(stream)
    graphs = [torch.cuda.CUDAGraph() for _ in stages]
    for graph, stage in zip(graphs, stages, strict=True):
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            stage()
    return [graph.replay for graph in graphs]


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """One for all recordings, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)
