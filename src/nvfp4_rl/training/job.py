"""One GRPO step, from top to bottom: sync the weights, sample, score, weigh, and update.

With q the sampler's probability of a token, p the trainer's, and A its response's reward standardised within the
group of its prompt, the gradient is that of the mean over tokens of

    -min(p / q, threshold) * A * log p          with the first factor held fixed

The advantages, the importance weights, the clipped loss and the optimizer are verl's, in its `ActorRolloutRefWorker`.
A run's cures and its own code enter at three places: hooks at the sync and the sites, metrics, and the loss.
Each step draws its prompts and its noise from the seed and the step alone, so arms are paired and a resumed run
loses nothing.
"""

import asyncio
import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from verl import DataProto
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_and_add_to_batch
from verl.utils import tensordict_utils as tu
from verl.workers.engine_workers import ActorRolloutRefWorker

from nvfp4_rl.cures.chosen import hooks_of, loss_of, metrics_of
from nvfp4_rl.models.graphs import stays_unfused
from nvfp4_rl.models.guard import called
from nvfp4_rl.models.hooks import Hook
from nvfp4_rl.models.outline import config_of
from nvfp4_rl.rollout.batch import Batch
from nvfp4_rl.rollout.decode import stop_tokens
from nvfp4_rl.rollout.sampler import Rollout, Sampler
from nvfp4_rl.spec.adoption import Dials
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.recipe import Recipe
from nvfp4_rl.spec.run import Run
from nvfp4_rl.tasks.task import Prompt, Task
from nvfp4_rl.training import checkpoint, padded, platform
from nvfp4_rl.training.config import verl_config
from nvfp4_rl.training.draws import EVALUATION, GLOBAL, NOISE, SPARE, PromptOrder, seed_of
from nvfp4_rl.training.losses import OwnLoss, ScoringLoss, importance
from nvfp4_rl.training.memory import fitting_micro_batch
from nvfp4_rl.training.metrics import Columns, TrainerRoutes, gap, mismatch, negative_gap
from nvfp4_rl.training.same_batch import SameBatch, medians

EVALUATION_BATCHES = 8  # evaluation decodes this many training batches at once


class Job:
    def __init__(self, run: Run, task: Task) -> None:
        platform.start(run.device)
        self.run, self.settings, self.task = run, run.settings, task
        self.config = verl_config(run)
        self.worker = ActorRolloutRefWorker(self.config.actor_rollout_ref, role="actor_rollout")
        torch.manual_seed(seed_of(GLOBAL, run.seed, 0))  # for adapters and hooks
        self.worker.init_model()
        self.engine = self.worker.actor.engine
        self.hooks = self.engine.hooks = hooks_of(run)
        self._begin(run.recipe)
        self.micro_batch: int | None = None  # what `auto` comes to
        if self.settings.micro_batch == "auto":
            self.micro_batch = fitting_micro_batch(run, self.engine.module, self.engine.packs)
        self._routes = TrainerRoutes(self.engine)
        self._metrics, self._columns, self._step = metrics_of(self.settings), Columns(), 0
        entropy_bonus = self.config.actor_rollout_ref.actor.entropy_coeff
        self._own_loss = OwnLoss(self.worker.actor.loss_fn, loss_of(self.settings), entropy_bonus)
        if self.settings.has_own_loss:
            self.worker.set_loss_fn(self._own_loss)
        self._stop = stop_tokens(self.engine.model_config)
        self._order = PromptOrder(run.seed, len(task.train))

    def syncs_before(self, step: int) -> bool:
        begins_stage = any(stage.from_step == step for stage in self.settings.schedule)
        return begins_stage or (step - 1) % self.settings.sync_every == 0

    def step(self, step: int) -> dict[str, float]:
        self._step, self._columns, started = step, Columns(), time.perf_counter()
        with self._naming_step():
            metrics = self._carry_out(step)
            for hook in self.hooks:
                self._columns.add_from(hook.metrics, type(hook).__name__)
        return metrics | self._columns.means() | {"step_seconds": time.perf_counter() - started}

    def _carry_out(self, step: int) -> dict[str, float]:
        if (recipe := self.run.recipe_at(step)) != self.recipe:
            self._begin(recipe)
        torch.manual_seed(seed_of(GLOBAL, self.run.seed, step))  # for dropout, drift and stochastic rounding
        if self.syncs_before(step):
            self.sync(step)
        spare = self._compare_spare_batches(step)
        prompts = self.prompts(step)
        batch, rollout, rewards = self._draw(prompts, seed_of(NOISE, self.run.seed, step))
        self.engine.records = rollout.records
        fresh = self._fresh_log_probs(step, prompts, rollout) if self.settings.sync_every > 1 else None
        if at_once := self._scores_in_update(step):
            log_probs, entropy, grad_norm = self.score_and_update(batch, rollout, rewards)
        else:
            log_probs, entropy = self.score(batch)
        metrics = {"reward": rewards.mean().item(), "grad_norm": math.nan}
        metrics |= mismatch(log_probs, rollout.log_probs, entropy, rollout.mask, self.settings)
        metrics |= {"bits_per_weight": self.sampler.bits_per_weight}
        metrics |= self._routes.flips(rollout, batch["response_starts"])
        if fresh is not None:
            metrics["staleness_gap"] = gap(rollout.log_probs, fresh, rollout.mask)
            metrics["fresh_gap"] = gap(log_probs, fresh, rollout.mask)
        if math.isfinite(metrics["logprob_gap"]):
            batch = self.weigh(batch, log_probs, rollout, rewards)
            seen = self._own_loss.batch = self._as_users_see_it(batch, rollout, rewards)
            metrics |= negative_gap(log_probs, rollout.log_probs, batch["advantages"])
            if self._compared(step):
                metrics |= medians([self._compare_with_bf16(batch), *spare])
            self._measure(seen)
            metrics["grad_norm"] = grad_norm if at_once else self.update(batch)
        self.engine.records = self.engine.installation.padding.given = self._own_loss.batch = None
        return metrics

    @torch.no_grad()
    def sync(self, step: int) -> None:
        for hook in self.hooks:
            called(hook.before_sync, step)
            self.engine.weights_changed()
        asyncio.run(self.worker.update_weights(step))
        for hook in self.hooks:
            called(hook.after_sync, self.sampler, step)

    def prompts(self, step: int) -> list[Prompt]:
        return [
            self.task.train[index] for index in self._order.for_step(step, self.settings.prompts_per_step)
        ]

    def sample(
        self, sampler: Sampler, prompts: Sequence[Prompt], samples: int, seed: int
    ) -> tuple[Rollout, Tensor]:
        rollout = self._generate(sampler, prompts, samples, seed=seed)
        rewards = [
            self.task.reward(prompts[row // samples], tokens)
            for row, tokens in enumerate(rollout.responses())
        ]
        for reward in rewards:
            for name, value in getattr(reward, "columns", {}).items():
                self._columns.add_own(name, value)
        return rollout, torch.tensor(rewards)

    def score(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The trainer's log-probabilities of the sampled tokens, and its entropies."""
        self._routes.forget()
        output = self.worker.compute_log_prob(
            self._request(batch, calculate_entropy=True, compute_loss=False)
        )
        return padded.rectangle(output, "log_probs", batch), padded.rectangle(output, "entropy", batch)

    def weigh(self, batch: Any, log_probs: Tensor, rollout: Rollout, rewards: Tensor) -> Any:
        """The batch with its importance weights and its advantages."""
        algorithm = self.config.algorithm
        batch = batch.copy().update({"old_log_probs": log_probs, "rollout_log_probs": rollout.log_probs})
        try:
            correction = algorithm.rollout_correction
            batch = compute_rollout_correction_and_add_to_batch(DataProto(batch), correction)[0].batch
        except ZeroDivisionError:  # verl's effective sample size, when every token is masked
            batch["rollout_is_weights"] = torch.zeros_like(log_probs)
        if algorithm.rollout_correction.rollout_rs:
            count = batch["loss_mask"].sum().item()
            self._columns.add("rejected_share", count - batch["response_mask"].sum().item(), count)
        batch["advantages"] = self._advantages(batch, rewards)
        return batch

    def update(self, batch: Any, scoring: bool = False) -> float:
        """The batch's optimizer steps. Returns the mean of their gradients' norms before clipping."""
        actor = self.config.actor_rollout_ref.actor
        size = actor.ppo_mini_batch_size * self.settings.samples_per_prompt
        request = self._request(
            batch,
            calculate_entropy=scoring or actor.entropy_coeff != 0,
            scoring=scoring,
            own_loss=self.settings.has_own_loss,
            global_batch_size=size,
            mini_batch_size=size,
            epochs=actor.ppo_epochs,
            seed=actor.data_loader_seed,
            dataloader_kwargs={"shuffle": actor.shuffle},
        )
        found = tu.get(self.worker.update_actor(request), "metrics")
        if "actor/pg_clipfrac" in found:
            self._columns.add("clipped_share", float(np.mean(found["actor/pg_clipfrac"])))
        return float(np.mean(found["grad_norm"]))

    def score_and_update(self, batch: Any, rollout: Rollout, rewards: Tensor) -> tuple[Tensor, Tensor, float]:
        """What `score`, `weigh` and `update` give, from one forward pass."""
        verls, advantages = self.worker.actor.loss_fn, self._advantages(batch, rewards)
        batch = batch.copy().update({"rollout_log_probs": rollout.log_probs, "advantages": advantages})
        self._own_loss.batch = self._as_users_see_it(batch, rollout, rewards)
        self._routes.forget()
        self.worker.set_loss_fn(loss := ScoringLoss(verls, self.settings))
        grad_norm = self.update(batch, scoring=True)
        self.worker.set_loss_fn(verls)
        return *loss.scores(), grad_norm

    def evaluate(self) -> dict[str, float]:
        """Mean reward of one sample for each held-out prompt, with the same noise for every arm, seed and step."""
        if not self.task.held_out:
            return {}
        dials = self.settings.dials
        plain = replace(dials, outliers=1, exact_positions=0, drift=0.0)
        alike = not (self.sampler.installation.quantizes or self.settings.exact)
        with self._naming_step():
            bf16 = self._held_out_reward(Recipe(), plain)
            served = bf16 if alike else self._held_out_reward(self.recipe, dials, self.hooks)
        return {"eval_bf16": bf16, "eval_rollout": served}

    def save_model(self, folder: Path) -> None:
        checkpoint.save_model(folder, self.engine, self.run.model.fetch())

    def _begin(self, recipe: Recipe) -> None:
        """At the start, and at each stage of a schedule. The weights and the optimizer go on as they were."""
        self.recipe = recipe
        if self.run.installs_late:
            self.engine.install(self.engine.module, recipe)
            self.worker.rollout.sampler = self._new_sampler(recipe, self.settings.dials, self.hooks)
        self.sampler: Sampler = self.worker.rollout.sampler
        self.sampler.keep_for_trainer(self.settings.top_k)
        if self.settings.routing_replay:
            self.engine.routing.allow_replay()
        self._fresh: Sampler | None = None
        self._same_batch: SameBatch | None = None

    @contextmanager
    def _naming_step(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{error} (at step {self._step})") from error

    def _as_users_see_it(self, batch: Any, rollout: Rollout, rewards: Tensor) -> Batch:
        tensors = {
            "tokens": rollout.tokens,
            "mask": rollout.mask,
            "advantages": batch["advantages"],
            "trainer_log_probs": batch.get("old_log_probs", torch.full_like(rollout.log_probs, math.nan)),
            "sampler_log_probs": rollout.log_probs,
            "rewards": rewards,
            "importance_weights": batch.get("rollout_is_weights", rollout.mask.float()),
        }
        return Batch(
            **{name: x.to(self.sampler.device, copy=True) for name, x in tensors.items()},
            step=self._step,
            model=self.engine.module,
            importance=partial(importance, self.settings),
            sampler_top_tokens=rollout.top_tokens,
            sampler_top_log_probs=rollout.top_log_probs,
            columns=self._columns.add_own,
        )

    def _measure(self, batch: Batch) -> None:
        """A metric that draws random numbers, or calls the model, leaves the run's as they were, and its hooks."""
        states = [dict(hook.state) for hook in self.hooks]
        for name, metric in self._metrics:
            with torch.no_grad(), self._own_randomness(), self.engine.plain_parameters():
                self._columns.add_from(metric, name, batch)
        for hook, state in zip(self.hooks, states, strict=True):
            hook.state = state

    def _held_out_reward(self, recipe: Recipe, dials: Dials, hooks: Sequence[Hook] = ()) -> float:
        # A sampler of its own, because the run's may be stale on purpose.
        torch.manual_seed(seed_of(EVALUATION))
        static = False if stays_unfused(self.engine.module) else None  # too short to repay a recording
        sampler = self._new_sampler(recipe, dials, hooks, static)
        sampler.load_weights(self.engine.get_per_tensor_param()[0])
        prompts, size = self.task.held_out, EVALUATION_BATCHES * self.settings.batch
        rewards = [
            self.sample(sampler, prompts[at : at + size], 1, seed_of(EVALUATION, at))[1]
            for at in range(0, len(prompts), size)
        ]
        sampler.free_cache()
        return torch.cat(rewards).mean().item()

    def _advantages(self, batch: Any, rewards: Tensor) -> Tensor:
        advantages: Tensor = compute_grpo_outcome_advantage(
            token_level_rewards=rewards.unsqueeze(-1),
            response_mask=batch["response_mask"],
            index=np.arange(len(rewards)) // self.settings.samples_per_prompt,
            norm_adv_by_std_in_grpo=self.config.algorithm.norm_adv_by_std_in_grpo,
        )[0]
        return advantages

    def _request(self, batch: Any, **settings: Any) -> Any:
        request = batch.copy()
        if self.micro_batch:
            settings["micro_batch_size_per_gpu"] = self.micro_batch
        tu.assign_non_tensor(
            request, temperature=self.settings.temperature, exact=self.settings.exact, **settings
        )
        return request

    def _scores_in_update(self, step: int) -> bool:
        """Unless something needs the whole batch's scores before the update, or its pass would give other ones."""
        settings, config = self.settings, config_of(self.engine.module).get_text_config(decoder=True)
        noisy = any(x for name, x in vars(config).items() if re.search("drop|jitter|noise", name))
        overridden = any(".optim." not in key for key in settings.verl)
        waits = settings.loss_reads_whole_batch or self._metrics or self._compared(step)
        # A replayed model keeps the activations of its scoring pass by itself.
        return not (noisy or overridden or waits or settings.updates_per_batch > 1 or self.engine.replayed)

    def _compared(self, step: int) -> int:
        return self.run.batches_compared(step) if self.engine.installation.quantizes else 0

    def _compare_with_bf16(self, batch: Any) -> dict[str, float]:
        self._same_batch = self._same_batch or SameBatch(replace(self.run, recipe=self.recipe), self.engine)
        return self._same_batch.compare(self._request(batch, calculate_entropy=False, own_loss=True))

    def _compare_spare_batches(self, step: int) -> list[dict[str, float]]:
        """Those besides the step's own. They come first, so that the engines are left as its own leaves them."""
        found, columns, self._columns = [], self._columns, Columns()
        for number in range(1, self._compared(step)):
            seed = seed_of(SPARE, self.run.seed, step, number)
            indices = PromptOrder(seed, len(self.task.train)).for_step(1, self.settings.prompts_per_step)
            with self._own_randomness():
                batch, rollout, rewards = self._draw([self.task.train[index] for index in indices], seed)
                found.append(
                    self._compare_with_bf16(self.weigh(batch, self.score(batch)[0], rollout, rewards))
                )
        self._columns = columns
        return found

    def _own_randomness(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng([self.sampler.device] if self.run.device == "cuda" else [])

    def _draw(self, prompts: Sequence[Prompt], seed: int) -> tuple[Any, Rollout, Tensor]:
        rollout, rewards = self.sample(self.sampler, prompts, self.settings.samples_per_prompt, seed)
        batch = padded.make_batch([prompt.tokens for prompt in prompts], rollout)
        if self.settings.routing_replay and rollout.routes is not None:
            batch["routes"] = rollout.routes
        return batch, rollout, rewards

    def _fresh_log_probs(self, step: int, prompts: Sequence[Prompt], rollout: Rollout) -> Tensor:
        """They split the gap: the same tokens, decoded again in a sampler that has the current weights."""
        if self.syncs_before(step):
            return rollout.log_probs
        self._fresh = self._fresh or self._new_sampler(self.recipe, self.settings.dials, self.hooks)
        self._fresh.load_weights(self.engine.get_per_tensor_param()[0])
        samples = self.settings.samples_per_prompt
        return self._generate(self._fresh, prompts, samples, given=rollout.tokens).log_probs

    def _new_sampler(
        self, recipe: Recipe, dials: Dials, hooks: Sequence[Hook], static: bool | None = None
    ) -> Sampler:
        return Sampler(
            self.engine.model_config.hf_config,
            recipe,
            self.worker.rollout.sampler.device,
            static,
            dials,
            hooks,
        )

    def _generate(self, sampler: Sampler, prompts: Sequence[Prompt], samples: int, **source: Any) -> Rollout:
        limit, temperature = self.settings.max_response_tokens, self.settings.temperature
        return sampler.generate(
            [prompt.tokens for prompt in prompts], samples, limit, temperature, self._stop, **source
        )
