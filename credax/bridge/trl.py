"""TRL's `GRPOTrainer`, with a credax method's advantage for each turn."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from trl import GRPOTrainer

from credax._core.checks import InputError
from credax.bridge._estimator import Estimator, padded_score
from credax.bridge._rollouts import Rollouts, padded, reported, unpadded


class TurnCreditTrainer(GRPOTrainer):
    """Takes the arguments of `GRPOTrainer`, and these.

    An episode's reward is the weighted sum of the reward functions. LAPO and IGPO read
    the gold answer from the data set's column `answer`. A `rollout_func` may also
    return `states`, `turn_rewards` and `truncated`, as `Rollouts` takes them, and
    `token_rewards`, which replace the reward functions'.

    Args:
        method: A method's name, as for `Estimator`.
        method_options: Its options.
        rule: In place of `method`, a function of the turn rewards and the turn mask.
        max_turns: As for `Estimator`.
    """

    model: Any

    def __init__(
        self,
        *args: Any,
        method: str | None = None,
        method_options: Mapping[str, Any] | None = None,
        rule: Callable | None = None,
        max_turns: int | None = None,
        **kwargs: Any,
    ):
        if (chosen := method or rule) is None or (method and rule):
            raise InputError("give either a method or a rule")
        self.estimator = Estimator(chosen, max_turns=max_turns, **method_options or {})
        super().__init__(*args, **kwargs)
        if self.importance_sampling_level != "token":
            raise InputError(
                "one ratio for a sequence would average its turns' advantages; set "
                "importance_sampling_level='token'"
            )
        if self.multi_objective_aggregation != "sum_then_normalize":
            raise InputError(
                "a method takes the sum of the rewards; set "
                "multi_objective_aggregation='sum_then_normalize'"
            )

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, *args: Any
    ) -> torch.Tensor:
        rewards = super()._calculate_rewards(inputs, prompts, completions, *args)
        self._scored = rewards, completions
        return rewards

    def _generate_and_score_completions(self, inputs: list[dict]) -> dict[str, Any]:
        batch = super()._generate_and_score_completions(inputs)
        # A group may be spread over several processes.
        rows = gather_object(self._rows(inputs, batch))
        column = {name: [row[name] for row in rows] for name in rows[0]}
        by_function = self._scored[0].cpu()
        rewards = (by_function * self.reward_weights.cpu()).nansum(1).numpy()
        mask = padded(column["mask"])[0]
        responses, token_mask = padded(column["ids"])
        if any(x is not None for x in column["token_rewards"]):
            pairs = list(zip(column["token_rewards"], column["ids"], strict=True))
            if any(ids and (x is None or len(x) != len(ids)) for x, ids in pairs):
                raise InputError("token_rewards needs an entry for each token")
            rewards = padded([x if ids else [] for x, ids in pairs], 0.0)[0]
        else:  # As TRL does, leave out what no function scored.
            mask[by_function.isnan().all(1).numpy()] = 0
        training = self.model.training
        rollouts = Rollouts(
            response_mask=mask,
            group_ids=self.num_generations if training else self.num_generations_eval,
            rewards=rewards,
            token_mask=token_mask,
            responses=responses,
            prompts=None if any(column["has_images"]) else column["prompt"],
            answers=column["answer"] if "answer" in inputs[0] else None,
            **reported(rows),
        )
        pad_id, processes = self._tokenizer.pad_token_id, self.accelerator.num_processes
        found = self.estimator(
            rollouts,
            padded_score(self._log_probs, pad_id, processes),
            functools.partial(self._tokenizer.encode, add_special_tokens=False),
        )
        own = np.split(found, processes)[self.accelerator.process_index]
        advantages = torch.zeros_like(batch["completion_mask"], dtype=torch.float32)
        width = min(own.shape[1], advantages.shape[1])
        advantages[:, :width] = torch.tensor(own[:, :width])
        return batch | {"advantages": advantages}

    def _rows(self, inputs: list[dict], batch: dict[str, Any]) -> list[dict[str, Any]]:
        """This process's episodes, as plain values."""
        real, rows = batch["completion_mask"], []
        columns = (
            unpadded(batch["prompt_ids"], batch["prompt_mask"]),
            unpadded(batch["completion_ids"], real),
            unpadded(batch.get("tool_mask", real), real),
        )
        for given, said, prompt, ids, mask in zip(
            inputs, self._scored[1], *columns, strict=True
        ):
            # TRL has copied the further fields of a `rollout_func` into `inputs`.
            names = ("states", "turn_rewards", "truncated", "token_rewards")
            row = {x: given.get(x) if self.rollout_func else None for x in names}
            if not self.rollout_func and ids:
                is_calling = bool(self.tools and said[-1].get("tool_calls"))
                row["truncated"] = is_calling or ids[-1] not in self.eos_token_ids
            row |= {"prompt": prompt, "ids": ids, "mask": mask}
            row |= {"answer": given.get("answer"), "has_images": "images" in batch}
            rows.append(row)
        return rows

    @torch.no_grad()
    def _log_probs(self, *arrays: np.ndarray) -> torch.Tensor:
        """Scores equally many rows in each process, as a sharded model needs."""
        place, width = self.accelerator, arrays[-1].shape[1]
        own = [
            torch.tensor(x).long().chunk(place.num_processes)[place.process_index]
            for x in (np.hstack(arrays[::2]), np.hstack(arrays[1::2]))
        ]
        size, found = self.args.per_device_train_batch_size, []
        training = self.model.training
        self.model.eval()
        # TRL's own log-probabilities are at the sampling temperature.
        for ids, real in zip(
            *(x.to(place.device).split(size) for x in own), strict=True
        ):
            with place.autocast():
                logits = self.model(
                    input_ids=ids,
                    attention_mask=real,
                    position_ids=(real.cumsum(1) - 1).clamp(min=0),
                    logits_to_keep=width + 1,
                    use_cache=False,
                ).logits[:, -width - 1 : -1]
            picked = logits.float().log_softmax(-1).gather(-1, ids[:, -width:, None])
            found.append(picked[..., 0])
        self.model.train(training)
        return place.gather(torch.cat(found))

    def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> torch.Tensor:
        # TRL cuts each micro-batch's padding from its tokens, but not its advantages.
        advantages = inputs["advantages"][:, : inputs["completion_ids"].shape[1]]
        return super()._compute_loss(model, inputs | {"advantages": advantages})
