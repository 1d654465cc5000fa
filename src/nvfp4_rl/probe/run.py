"""A probe from start to finish: check, load, sample once, and score the responses under every recipe."""

import time
from typing import Any

import numpy as np
import torch

from nvfp4_rl.probe.engine import Engine
from nvfp4_rl.probe.gradients import LEAST_BATCHES
from nvfp4_rl.probe.loading import choose_device, outline, peak_bytes
from nvfp4_rl.probe.mismatch import THRESHOLD
from nvfp4_rl.probe.outliers import measure_outliers
from nvfp4_rl.probe.prompts import Prompts, choose_prompts
from nvfp4_rl.probe.responses import Response, sample
from nvfp4_rl.probe.result import Cost, ProbeResult
from nvfp4_rl.probe.rollouts import read_rollouts
from nvfp4_rl.probe.spec import ProbeSpec, Sizes
from nvfp4_rl.probe.study import Contrasts, Progress, Study
from nvfp4_rl.runs.corrections import NUMERICS, provenance
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.locations import SHIPPED
from nvfp4_rl.spec.model import Model, with_outliers
from nvfp4_rl.spec.scale import load_scale
from nvfp4_rl.spec.tasks import task_text

_RESPONSE_TOKENS = 32
_SAMPLED_AT_ONCE = 64
_IMPLAUSIBLE_GAP = 1.0


def run_probe(
    spec: ProbeSpec, model: Model, device: str | None = None, remote_code: bool = False
) -> ProbeResult:
    began, cpu_began, origin = time.monotonic(), time.process_time(), provenance()
    where, sizes, progress = choose_device(device), spec.sizes, Progress()
    shape = outline(model, remote_code, spec)
    shape.require_memory(where, 0, gradients=False)
    context = getattr(shape.config, "max_position_embeddings", None)
    responses: list[Response] = []
    if spec.rollouts:
        prompts, responses = read_rollouts(spec.rollouts, sizes, shape.config.vocab_size, context)
        tokens = sum(len(response.tokens) for response in responses)
    else:
        prompts = choose_prompts(spec, model, shape.tokenizer)
        length = sizes.max_tokens or _usual_length(prompts, model)
        if context and (longest := max(map(len, prompts.tokens))) + length > context:
            raise InputError(
                f"a prompt of {longest} tokens and a response of {length} are more than the model's {context}; "
                "lower --max-tokens"
            )
        tokens = length * len(prompts.tokens)
    # Up to three passes for each recipe and six more; and every layer's output on the prompts that rank them.
    kept = 3 * len(spec.recipes) + 6 + 2 * model.layers * min(0.5, sizes.layer_prompts / len(prompts.tokens))
    shape.require_memory(where, round(kept * tokens), sizes.gradient_batches > 0)

    progress.stage(f"Loading {model.name}")
    loaded = shape.load(where)
    engine = Engine(loaded, sizes.temperature, sizes.seed, sizes.outliers)
    contrasts = Contrasts(engine, spec)
    responses = responses or _sample(engine.model, prompts, length, sizes, progress)
    study = Study(engine, contrasts, spec, responses, progress)
    outliers = measure_outliers(engine, responses)
    study.measure_gaps()
    sensitivity, gradients = study.sensitivity(), study.gradients()

    notes, recipes = list(prompts.notes), study.recipes()
    recorded = [np.mean(each.against_rollouts.gap) for each in recipes if each.against_rollouts]
    if min(recorded, default=0) > _IMPLAUSIBLE_GAP:
        notes.append(
            "Your engine's log-probabilities are far from every trainer's. Check that the model and "
            "--temperature are the engine's, and that the file holds no padding."
        )
    if sizes.gradient_batches and spec.gradients and gradients is None:
        notes.append(
            f"No gradients were compared: that takes {LEAST_BATCHES} batches of {study.groups.size} prompts."
        )
    units = [response.unit for response in responses]
    return ProbeResult(
        name=spec.name,
        model=with_outliers(model.description, sizes.outliers),
        fingerprint=model.fingerprint,
        parameters=shape.parameters,
        layers=model.layers,
        part=engine.part,
        shared_experts=model.architecture.shared_experts,
        data=prompts.name,
        data_sha256=prompts.sha256,
        seed=sizes.seed,
        temperature=sizes.temperature,
        drift=sizes.drift,
        threshold=THRESHOLD,
        **origin,
        numerics=NUMERICS,
        notes=tuple(notes),
        prompt_tokens=tuple(map(len, prompts.tokens)),
        response_tokens=tuple(np.bincount(study.tally.units) / np.bincount(units)),
        entropy=study.tally.per_prompt(study.scores[contrasts.bf16].entropy),
        outliers=outliers,
        recipes=recipes,
        terms=study.terms(),
        sensitivity=sensitivity,
        gradients=gradients,
        cost=Cost(
            device=torch.cuda.get_device_name(where) if where.type == "cuda" else "CPU",
            threads=torch.get_num_threads(),
            seconds=time.monotonic() - began,
            cpu_seconds=time.process_time() - cpu_began,
            peak_bytes=peak_bytes(where),
        ),
    )


def _usual_length(prompts: Prompts, model: Model) -> int:
    if model.graph is None or prompts.name != task_text(model.graph):
        return _RESPONSE_TOKENS
    return load_scale(str(SHIPPED / "experiments" / "scales" / "laptop.yaml")).settings.max_response_tokens


def _sample(model: Any, prompts: Prompts, length: int, sizes: Sizes, progress: Progress) -> list[Response]:
    """Prompts of similar lengths are decoded together."""
    order = sorted(enumerate(prompts.tokens), key=lambda item: len(item[1]))
    progress.expect(len(order))
    progress.stage(f"Sampling {len(order)} responses of up to {length} tokens in BF16")
    responses: list[Response] = []
    for start in range(0, len(order), _SAMPLED_AT_ONCE):
        responses += sample(model, dict(order[start : start + _SAMPLED_AT_ONCE]), length, sizes)
        progress.advance(min(_SAMPLED_AT_ONCE, len(order) - start))
    return sorted(responses, key=lambda response: response.unit)
