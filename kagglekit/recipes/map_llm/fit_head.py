"""Train an adapter with a head over the labels, on packed batches."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from kagglekit.recipes.map_llm import adapter, bases, packed, packing
from kagglekit.recipes.map_llm.config import Member
from kagglekit.recipes.map_llm.lesson import Lesson
from kagglekit.recipes.map_llm.packing import Prompt
from kagglekit.training import loop

_RECORDS_AN_EPOCH = 20
_SAMPLED_ROWS = 128
# A head is scaled to learn as fast as one of this width, whatever its own.
_USUAL_WIDTH = 512


class Batches:
    """Each epoch has every row once. Rows that share a prefix come a few at a time: more would
    save more tokens, and leave a batch fewer questions to learn from."""

    def __init__(self, lesson: Lesson, prompts: Sequence[Prompt], seed: int) -> None:
        self._config, self._prompts, self._seed = lesson.config, prompts, seed
        self._targets, self._prior = lesson.targets, lesson.key.prior(lesson.rows)
        place = lesson.config.prompt.fields.index(lesson.explanation)
        prefixes: dict[tuple[str, ...], list[int]] = {}
        for row, values in enumerate(lesson.values):
            prefixes.setdefault(values[:place], []).append(row)
        self._prefixes = list(prefixes.values())
        self.steps_per_epoch = -(-len(prompts) // lesson.config.batch_size)
        self._order = lru_cache(2)(self._shuffle)

    def _shuffle(self, epoch: int) -> list[np.ndarray]:
        rng, size = np.random.default_rng([self._seed, epoch]), self._config.rows_per_prefix
        shuffled = (rng.permutation(rows) for rows in self._prefixes)
        runs = [rows[at : at + size] for rows in shuffled for at in range(0, len(rows), size)]
        order = np.concatenate([runs[each] for each in rng.permutation(len(runs))])
        return np.array_split(order, self.steps_per_epoch)

    def rows(self, step: int) -> np.ndarray:
        epoch, within = divmod(step, self.steps_per_epoch)
        return self._order(epoch)[within]

    def __call__(self, step: int) -> dict[str, np.ndarray]:
        rows = self.rows(step)
        pack = packing.pack([self._prompts[row] for row in rows])
        return pack | {"prior": self._prior[rows], "targets": self._targets[rows]}


class Objective(nn.Module):
    """`states` are the base's for some prompts.

    Nine tenths of a last state is the same for every prompt. A head that saw this part would
    swing with each step and learn little. So it is trained on standardised states with their
    common direction taken out. That is linear, and so folds into the `head` that is stored.
    """

    spread: Tensor
    common: Tensor

    def __init__(self, model: Any, learned: adapter.Adapter, states: Tensor) -> None:
        super().__init__()
        self.adapter, states = learned, states.float()
        variance = states.var(0, correction=0)
        spread = (variance + 0.1 * variance.mean() + 1e-4 * states.square().mean()).sqrt()
        self.register_buffer("common", F.normalize(states.mean(0) / spread, dim=0))
        self.register_buffer("spread", spread * (len(spread) / _USUAL_WIDTH) ** 0.5)
        # In a tuple the base is no part of this module, and so of no checkpoint.
        self._frozen = (model.base_model,)

    def head(self) -> Tensor:
        weights = self.adapter.head
        return (weights - (weights * self.common).sum(1, keepdim=True) * self.common) / self.spread

    def forward(self, prior: Tensor, targets: Tensor, **pack: Tensor) -> Tensor:
        states = packing.last_states(*self._frozen, **pack)
        return F.cross_entropy(adapter.logits(states, self.head()) + prior, targets)


def fit(
    model: Any,
    lesson: Lesson,
    prompts: Sequence[Prompt],
    member: Member,
    *,
    precision: str,
    seed: int,
    checkpoint: Path,
    name: str,
) -> tuple[adapter.Adapter, list[dict[str, float]]]:
    """`model` is a base that takes packs. It is left as it was."""
    config, batches = lesson.config, Batches(lesson, prompts, seed)
    learned = adapter.Adapter(
        model,
        len(lesson.key.classes),
        rank=member.lora_rank,
        alpha=member.lora_alpha,
        dropout=config.lora_dropout,
    )
    sample = np.random.default_rng(seed).permutation(len(prompts))[:_SAMPLED_ROWS]
    task = Objective(model, learned, packed.states(model, [prompts[row] for row in sample]))
    if config.checkpointing:
        bases.enable_checkpointing(model)
    with learned.on(model.train()):
        history = loop.fit(
            task,
            batches,
            config.model_copy(
                update={"learning_rate": member.learning_rate, "precision": precision}
            ),
            steps_per_epoch=batches.steps_per_epoch,
            seed=seed,
            checkpoint=checkpoint,
            name=name,
            record_every=-(-batches.steps_per_epoch // _RECORDS_AN_EPOCH),
        )
    model.eval()
    learned.head.data = task.head().detach()
    return learned, history
