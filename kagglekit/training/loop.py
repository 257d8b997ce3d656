"""The training loop for every network.

A step depends only on the weights, the optimiser and its own number. That is what makes a
resumed run repeat an unbroken one. Several processes take a step's batch each, and make one update
of them, so a run may be resumed with another number of processes.
"""

import math
import random
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from tqdm.auto import tqdm

from kagglekit import files, processes, threads
from kagglekit.errors import InputError
from kagglekit.settings import Config
from kagglekit.training import crowding, device
from kagglekit.training.checkpoint import State
from kagglekit.training.replicas import Replicas

CHECKPOINT_SECONDS = 600
# Scores on held-out data are only drawn, never used to pick weights, so a few are enough.
_VALIDATIONS = 5
_MAX_WORKERS = 12

Batch = Mapping[str, np.ndarray]


def derive_seed(*keys: object) -> int:
    return int(files.digest(*keys)[:8], 16)


def seed_everything(*keys: object) -> None:
    seed = derive_seed(*keys)
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 (users' augmentations draw from it)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def learning_rate(config: Config, step: int, steps: int) -> float:
    """A cosine from `learning_rate` to zero, cut by a linear warm-up."""
    rising = (step + 1) / max(1, config.warmup * steps)
    return config.learning_rate * min(rising, (1 + math.cos(math.pi * step / steps)) / 2)


def diverged(name: str, finding: str) -> InputError:
    return InputError(
        f"{name}: {finding}. Check your own parts, or train in a new folder with a lower "
        "learning_rate or precision=fp32."
    )


def require_finite(name: str, weights: Iterable[tuple[str, Tensor]], step: int) -> None:
    """A finite loss can have a gradient that is not, which only the next loss would show."""
    for key, value in weights:
        if not value.isfinite().all():
            raise diverged(name, f"{key} is NaN or infinite after step {step}")


def fit(
    task: nn.Module,
    batch_at: Callable[[int], Batch],
    config: Config,
    *,
    steps_per_epoch: int,
    seed: int,
    checkpoint: Path,
    name: str,
    validate: Callable[[], Mapping[str, float]] = dict,
    record_every: int | None = None,
    spacing: float = 0.0,
    save_last: bool = False,
) -> list[dict[str, float]]:
    """Train `task`, resuming from `checkpoint` if it exists, and return one record an epoch.

    `task(**batch)` returns the loss. `batch_at(step)` is called from other threads, and must give
    the same batch whenever it gets the same step. During `validate`, and on return, `task` is in
    evaluation mode and holds the averaged weights. `record_every` adds records within an epoch.
    An epoch that ends within `spacing` seconds of the last checkpoint gets none of its own, but for
    the last with `save_last`.
    """
    accelerator = device.accelerator(config.precision)
    task.to(accelerator.device)
    optimizer = _optimizer(task, config)
    if accelerator.scaler:  # Only fp16 needs the wrapper, which searches for packages at each step.
        optimizer = accelerator.prepare(optimizer)
    weights = {name: value for name, value in task.state_dict().items() if config.ema_decay}
    average = {name: value.clone() for name, value in weights.items() if value.is_floating_point()}
    state = State(task, optimizer, accelerator.scaler, average)
    if checkpoint.exists():
        state.load(checkpoint)
    # A buffer may hold infinity by design.
    watched = {key for key, value in task.state_dict().items() if value.isfinite().all()}
    steps, saved_at = config.epochs * steps_per_epoch, time.monotonic()
    replicas, rank = Replicas(task) if processes.count() > 1 else None, processes.rank()
    turns = _turns(state.step, steps, steps_per_epoch)
    # At an epoch's end a process may have no batch. It repeats another's, which counts for nothing.
    numbers = [turn[rank % len(turn)] for turn in turns]
    batches = feed(batch_at, numbers)
    quiet: dict[str, Any] = {"disable": True} if rank else {}
    bar = tqdm(desc=name, total=steps, initial=state.step, unit="step", mininterval=2, **quiet)
    with closing(batches), bar, crowding.giving_way():
        task.train()
        for turn, number, batch in zip(turns, numbers, batches, strict=True):
            seed_everything(seed, number)
            merge = partial(replicas.merge, working=len(turn)) if replicas else None
            loss = _step(accelerator, state, batch, config, steps, merge)
            if not math.isfinite(loss):
                raise diverged(name, f"the loss is {loss} at step {state.step + 1} of {steps}")
            state.step = turn.stop
            state.losses += [loss] * len(turn)
            _update_average(state, config.ema_decay, len(turn))
            epoch, within = divmod(state.step, steps_per_epoch)
            left = config.epochs - epoch
            scoring = not within and left % math.ceil(config.epochs / _VALIDATIONS) == 0
            due = time.monotonic() - saved_at >= (CHECKPOINT_SECONDS if within else spacing)
            due |= save_last and not left
            if scoring or due:
                kept = (pair for pair in task.state_dict().items() if pair[0] in watched)
                require_finite(name, kept, state.step)
            if not within:
                record = {"loss": float(np.mean(state.losses))}
                if scoring:
                    with _averaged(state):
                        record |= validate()
                state.history.append({"epoch": epoch, **record})
                state.losses = []
                bar.set_postfix(record, refresh=False)
            elif record_every and within % record_every < len(turn):
                record, state.losses = {"loss": float(np.mean(state.losses))}, []
                state.history.append({"epoch": state.step / steps_per_epoch, **record})
                bar.set_postfix(record, refresh=False)
            if due and not rank:
                state.save(checkpoint)
                saved_at = time.monotonic()
            bar.update(len(turn))
    task.load_state_dict(state.average, strict=False)
    task.eval().zero_grad()
    return state.history


def feed(
    batch_at: Callable[[int], Batch], steps: Iterable[int]
) -> Generator[dict[str, Tensor], None, None]:
    """The batches of `steps` on the training device, made ahead in threads."""
    place = device.current()
    workers = 1 if place.type == "cpu" else min(threads.cores(), _MAX_WORKERS)

    def make(step: int) -> dict[str, Tensor]:
        batch = {key: torch.as_tensor(value) for key, value in batch_at(step).items()}
        # From pinned memory, a copy to the GPU is fast and holds nothing up.
        return {k: v.pin_memory() if place.type == "cuda" else v for k, v in batch.items()}

    with closing(threads.map_ahead(make, steps, workers=workers, ahead=workers)) as batches:
        for batch in batches:
            yield {k: v.to(place, non_blocking=place.type == "cuda") for k, v in batch.items()}


def _turns(first: int, steps: int, steps_per_epoch: int) -> list[range]:
    """The steps of each update: one for each process, but never of two epochs."""
    turns, count = [], processes.count()
    while first < steps:
        turns.append(range(first, first + min(count, steps_per_epoch - first % steps_per_epoch)))
        first = turns[-1].stop
    return turns


def _optimizer(task: nn.Module, config: Config) -> torch.optim.Optimizer:
    trained = [parameter for parameter in task.parameters() if parameter.requires_grad]
    decay = config.coupled_decay or config.weight_decay
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    kind = torch.optim.Adam if config.coupled_decay else torch.optim.AdamW
    return kind(groups, config.learning_rate, fused=True)


def _step(
    accelerator: Accelerator,
    state: State,
    batch: Mapping[str, Tensor],
    config: Config,
    steps: int,
    merge: Callable[[Tensor], Tensor] | None,
) -> float:
    for group in state.optimizer.param_groups:
        group["lr"] = learning_rate(config, state.step, steps)
    with accelerator.autocast():
        loss: Tensor = state.task(**batch)
    state.optimizer.zero_grad()
    accelerator.backward(loss)
    if merge:
        loss = merge(loss)
    if config.max_grad_norm:
        accelerator.clip_grad_norm_(state.task.parameters(), config.max_grad_norm)
    state.optimizer.step()
    return loss.item()


def _update_average(state: State, decay: float, steps: int) -> None:
    if state.average:
        # The decay grows with the step, so that a short run forgets its initial weights.
        share = 1 - min(decay, state.step / (state.step + 9)) ** steps
        weights = state.task.state_dict()
        current = [weights[name] for name in state.average]
        torch._foreach_lerp_(list(state.average.values()), current, share)


@contextmanager
def _averaged(state: State) -> Iterator[None]:
    weights = state.task.state_dict()
    trained = {name: weights[name].clone() for name in state.average}
    state.task.load_state_dict(state.average, strict=False)
    state.task.eval()
    yield
    state.task.load_state_dict(trained, strict=False)
    state.task.train()
