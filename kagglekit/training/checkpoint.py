"""All that a stopped training needs to go on, in one file that is replaced whole."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kagglekit import tensors


@dataclass
class State:
    """No random state is here: each step seeds itself from its number."""

    task: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: Any
    average: dict[str, Tensor]
    step: int = 0
    losses: list[float] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)

    def save(self, path: Path) -> None:
        scaler = self.scaler.state_dict() if self.scaler else {}
        progress = json.dumps([self.step, self.losses, self.history, scaler]).encode()
        values = {"progress/": torch.frombuffer(bytearray(progress), dtype=torch.uint8)}
        values |= {f"task/{name}": value for name, value in self.task.state_dict().items()}
        values |= {f"average/{name}": value for name, value in self.average.items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            values |= {f"{index}/{name}": value for name, value in moments.items()}
        tensors.save(path, values)

    def load(self, path: Path) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.load(path).items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = value
        progress = groups.pop("progress")[""].numpy().tobytes()
        self.step, self.losses, self.history, scaler = json.loads(progress)
        if self.scaler and scaler:
            self.scaler.load_state_dict(scaler)
        self.task.load_state_dict(groups.pop("task"))
        for name, value in groups.pop("average", {}).items():
            self.average[name].copy_(value)
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        # Fused Adam walks memory in order, so a moment must be laid out like its parameter.
        state = {
            int(index): {
                name: torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
                for name, value in moments.items()
            }
            for index, moments in groups.items()
        }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
