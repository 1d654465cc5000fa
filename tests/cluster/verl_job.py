"""A plain verl job on the laptop's model, with verl's own dataset, agent loop and reward manager."""

import pandas as pd

from nvfp4_rl.spec.scale import load_scale
from nvfp4_rl.tasks.paths import path_task


def compute_score(solution_str, ground_truth, **_):
    return float(ground_truth in solution_str.split())


def write(folder):
    """Writes the job's data, and returns its overrides. They say nothing of a recipe."""
    scale = load_scale("smoke")
    rows = [
        {
            "data_source": "paths",
            "prompt": [{"role": "user", "content": prompt.question}],
            "reward_model": {"ground_truth": prompt.answer},
        }
        for prompt in path_task(scale.settings.task, 0, 7).train[:32]
    ]
    pd.DataFrame(rows).to_parquet(folder / "train.parquet")
    pd.DataFrame(rows[:4]).to_parquet(folder / "test.parquet")
    return f"""
        algorithm.adv_estimator=grpo
        data.train_files={folder / "train.parquet"} data.val_files={folder / "test.parquet"}
        data.train_batch_size=8 data.max_prompt_length=4 data.max_response_length=7 data.dataloader_num_workers=0
        actor_rollout_ref.model.path={scale.model.folder.absolute()}
        actor_rollout_ref.model.custom_chat_template='{{{{messages[-1].content}}}}'
        +actor_rollout_ref.model.override_config.attn_implementation=sdpa
        actor_rollout_ref.model.use_remove_padding=false
        actor_rollout_ref.actor.fsdp_config.use_torch_compile=false
        actor_rollout_ref.actor.ppo_mini_batch_size=8 actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=16
        actor_rollout_ref.rollout.n=4 actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=16
        actor_rollout_ref.rollout.agent.num_workers=1
        reward.num_workers=1 reward.custom_reward_function.path={__file__}
        transfer_queue.backend.SimpleStorage.num_data_storage_units=1
        trainer.n_gpus_per_node=1 trainer.total_training_steps=2 trainer.logger=[file] trainer.resume_mode=disable
    """.split()
