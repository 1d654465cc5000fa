"""What a recipe does to one step: its logits, gradient and update beside BF16's, on the same weights and batch.

Two runs soon differ in their weights and their samples, so their curves compare only loosely. Here two copies of the
trainer's model take the run's own batch, and nothing but the recipe differs. The run is left as it was.
"""

from collections.abc import Sequence
from statistics import median
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from verl.utils import tensordict_utils as tu

from nvfp4_rl.models.apply import Installation, prepare_engine
from nvfp4_rl.models.outline import blank_model
from nvfp4_rl.models.routing import Routing
from nvfp4_rl.spec.adoption import Dials
from nvfp4_rl.spec.recipe import Recipe
from nvfp4_rl.spec.run import Run
from nvfp4_rl.training import padded
from nvfp4_rl.training.plugin import whole


def medians(batches: Sequence[dict[str, float]]) -> dict[str, float]:
    """Of each metric, over the batches that have it. A rare batch has twice the usual error, and would rule a mean."""
    names = dict.fromkeys(name for each in batches for name in each)
    return {name: median(each[name] for each in batches if name in each) for name in names}


class SameBatch:
    def __init__(self, run: Run, engine: Any) -> None:
        self._engine, self._settings, self._device = engine, run.settings, torch.device(run.device)
        self._models = dict(self._model(recipe) for recipe in (run.recipe, Recipe()))

    def compare(self, batch: TensorDict) -> dict[str, float]:
        """A batch that has no gradient gives the logits' error alone."""
        ours, bf16, logit_error = self.passes(batch.to(self._device))
        metrics = {"logit_error": logit_error}
        if not (norm := bf16.norm().item()):
            return metrics
        metrics |= {
            "gradient_error": (ours - bf16).norm().item() / norm,
            "gradient_ratio": ours.norm().item() / norm,
        }
        if type(self._engine.optimizer) in (torch.optim.AdamW, torch.optim.SGD):
            ours, bf16 = self.update(ours), self.update(bf16)
            metrics["update_error"] = ((ours - bf16).norm() / bf16.norm()).item()
        return metrics

    def passes(self, batch: TensorDict) -> tuple[Tensor, Tensor, float]:
        """The flat gradient under the recipe and under BF16, and how far their logits differ.

        That is the difference's standard deviation over the vocabulary, as a mean over the responses' tokens.
        """
        weights = dict(self._engine.whole_weights())
        for model in self._models:
            model.load_state_dict(weights)
        size = tu.get(batch, "micro_batch_size_per_gpu") or self._settings.micro_batch
        sums = [torch.zeros((), device=self._device)] * 3
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            for part in batch.split(size or len(batch)):
                (ours, log_q), (bf16, log_p) = (self._summed_gradient(model, part) for model in self._models)
                error = ((log_q - log_p).std(-1) * part["loss_mask"]).sum()
                sums = [total + x for total, x in zip(sums, (ours, bf16, error), strict=True)]
        ours, bf16, error = (total / batch["loss_mask"].sum() for total in sums)
        return ours, bf16, error.item()

    def update(self, gradient: Tensor) -> Tensor:
        """The direction that the run's optimizer would make of it now: clipped, and under Adam divided by its RMS.

        Momentum is left out. It averages a gradient and its error alike, and in one step would only hide the error.
        """
        gradient = gradient * (self._settings.grad_clip / gradient.norm()).clamp(max=1)
        optimizer = self._engine.optimizer
        if isinstance(optimizer, torch.optim.SGD):
            return gradient
        masters, decay = dict(self._engine.module.named_parameters()), optimizer.defaults["betas"][1]
        squares = []
        for name, parameter in next(iter(self._models)).named_parameters():
            state = optimizer.state.get(masters[name], {})
            before = whole(state["exp_avg_sq"]) if state else torch.zeros_like(parameter, dtype=torch.float32)
            squares.append(before.flatten())
        steps = 1 + max((int(state["step"]) for state in optimizer.state.values() if state), default=0)
        mean_square = torch.cat(squares).lerp(gradient.square(), 1 - decay) / (1 - decay**steps)
        update: Tensor = gradient / (mean_square.sqrt() + optimizer.defaults["eps"])
        return update

    def _model(self, recipe: Recipe) -> tuple[Any, Installation]:
        model = blank_model(self._engine.model_config.hf_config, self._device)
        installation = prepare_engine(model, recipe, "trainer", Dials(self._settings.outliers))
        if self._settings.routing_replay:
            Routing(model).allow_replay()
        return model, installation

    def _summed_gradient(self, model: Any, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """Also each position's log-probabilities, (samples, tokens, vocabulary).

        At the weights that scored the batch no ratio is clipped, and GRPO's gradient is the policy gradient.
        """
        inputs, kept = padded.model_inputs(batch, False, self._models[model].spans_tokens)
        with torch.autocast(self._device.type, torch.bfloat16):
            logits = model(**inputs, use_cache=False).logits
        outputs = padded.model_outputs(logits.float(), kept, batch)
        log_probs = outputs["log_probs"].view_as(batch["advantages"])
        loss = -(log_probs * batch["advantages"] * batch.get("rollout_is_weights", 1.0)).sum()
        gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        return torch.cat([x.flatten() for x in gradients]).float(), outputs["distribution"](None).detach()
