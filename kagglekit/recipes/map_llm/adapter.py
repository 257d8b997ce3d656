"""All that one fold learns: low-rank changes to a frozen base, and a head over the labels.

The changes are applied by hooks, so the base is never altered and serves any number of adapters.
They are stored in PEFT's format, which vLLM reads too.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kagglekit import files, tensors
from kagglekit.errors import InputError

WEIGHTS, SETTINGS, HEAD = "adapter_model.safetensors", "adapter_config.json", "head.safetensors"


def shapes(model: Any) -> dict[str, tuple[int, int]]:
    """The inputs and outputs of each projection: in Llama and Qwen2, q, k, v, o, gate, up, down."""
    found = {
        name: (module.in_features, module.out_features)
        for name, module in model.base_model.named_modules(prefix=model.base_model_prefix)
        if hasattr(module, "in_features")
    }
    if not found:
        raise InputError(f"{type(model).__name__} has no linear layers. Use a Llama or Qwen2.")
    return found


class LowRank(nn.Module):
    def __init__(self, n_in: int, n_out: int, rank: int, scale: float, dropout: float) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(rank, n_in).uniform_(-1, 1) * n_in**-0.5)
        self.up = nn.Parameter(torch.zeros(n_out, rank))
        self.scale, self.dropout = scale, dropout

    def correct(self, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        given = F.dropout(inputs[0].flatten(0, -2), self.dropout, self.training)
        down, up = self.down.to(output.dtype), self.up.to(output.dtype)
        add = Tensor.addmm if torch.is_grad_enabled() else Tensor.addmm_
        return add(output.flatten(0, -2), given @ down.T, up.T, alpha=self.scale).view_as(output)


class Adapter(nn.Module):
    def __init__(
        self, model: Any, classes: int, rank: int, alpha: float, dropout: float = 0.0
    ) -> None:
        super().__init__()
        sizes, width = shapes(model), model.get_input_embeddings().embedding_dim
        self.names, self.rank, self.alpha = list(sizes), rank, alpha
        self.changes: Any = nn.ModuleList(
            LowRank(*size, rank, alpha / rank, dropout) for size in sizes.values()
        )
        # Small, so that training starts from the labels' frequencies.
        self.head = nn.Parameter(torch.randn(classes, width) * 0.01 * width**-0.5)

    @contextmanager
    def on(self, model: Any) -> Iterator[None]:
        """Within this, `model` computes with the changes."""
        with ExitStack() as hooks:
            for name, change in zip(self.names, self.changes, strict=True):
                layer = model.get_submodule(name)
                change.to(next(layer.parameters()).device)
                hooks.enter_context(layer.register_forward_hook(change.correct))
            yield

    def merge_into(self, model: Any) -> None:
        """Give `model` new float weights that hold the changes."""
        for name, change in zip(self.names, self.changes, strict=True):
            weight = model.get_submodule(name).weight
            up, down = (each.data.to(weight.device) for each in (change.up, change.down))
            weight.data = weight.data.float().addmm(up, down, alpha=change.scale).to(weight.dtype)

    @contextmanager
    def merged(self, model: Any) -> Iterator[None]:
        """Like `on`, for prediction. Subtracting would round, so the old weights are kept."""
        kept = [(weight, weight.data) for weight in model.parameters()]
        try:
            self.merge_into(model)
            yield
        finally:
            for weight, data in kept:
                weight.data = data

    def _stored(self) -> dict[str, Tensor]:
        return {
            f"base_model.model.{name}.lora_{letter}.weight": value.data
            for name, change in zip(self.names, self.changes, strict=True)
            for letter, value in (("A", change.down), ("B", change.up))
        }

    def take(self, changes: Mapping[str, Tensor], head: Tensor) -> None:
        """Load weights that have PEFT's names, strictly."""
        own, given = self._stored() | {"head": self.head.data}, {**changes, "head": head}
        if {k: v.shape for k, v in own.items()} != {k: v.shape for k, v in given.items()}:
            raise InputError("The adapter does not fit the base. Name the one it was trained on.")
        for name, value in own.items():
            value.copy_(given[name])

    def save(self, folder: Path, dtype: torch.dtype) -> None:
        """The changes are rounded to `dtype`, as they were in every step of training."""
        tensors.save(folder / WEIGHTS, {k: v.to(dtype) for k, v in self._stored().items()})
        tensors.save(folder / HEAD, {"head": self.head.data})
        targets = sorted({name.rpartition(".")[2] for name in self.names})
        peft = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "target_modules": targets}
        files.write_json(folder / SETTINGS, peft | {"r": self.rank, "lora_alpha": self.alpha})

    @classmethod
    def load(cls, folder: Path, model: Any) -> "Adapter":
        peft, head = files.read_json(folder / SETTINGS), read_head(folder)
        adapter = cls(model, len(head), rank=peft["r"], alpha=peft["lora_alpha"])
        adapter.take(tensors.load(folder / WEIGHTS), head)
        return adapter.eval()


def read_head(folder: Path) -> Tensor:
    return tensors.load(folder / HEAD)["head"]


def logits(states: Tensor, head: Tensor) -> Tensor:
    """In float32, whatever the base's precision."""
    with torch.autocast(states.device.type, enabled=False):
        return states.float() @ head.to(states.device).T
