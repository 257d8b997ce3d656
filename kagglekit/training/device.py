"""Choose the device and precision, and refuse a model that cannot fit."""

from collections.abc import Callable
from typing import Any

import psutil
import torch
from accelerate import Accelerator, PartialState
from accelerate.state import AcceleratorState
from torch import nn

from kagglekit.errors import InputError


def mixed_precision(precision: str, capability: tuple[int, int] | None) -> str:
    """Accelerate's name for `precision` on a GPU of that compute capability (None: no GPU)."""
    if precision == "auto":
        # Before Ampere (a T4, say) bf16 is only emulated.
        return "no" if capability is None else "bf16" if capability >= (8, 0) else "fp16"
    if precision == "fp16" and capability is None:
        raise InputError("precision=fp16 needs a GPU. Use precision=auto.")
    return "no" if precision == "fp32" else precision


def mixed(precision: str) -> str:
    """Accelerate's name for `precision` on this machine."""
    on_gpu = PartialState().device.type == "cuda"
    return mixed_precision(precision, torch.cuda.get_device_capability() if on_gpu else None)


def accelerator(precision: str) -> Accelerator:
    chosen = mixed(precision)
    try:
        return Accelerator(mixed_precision=chosen)
    except ValueError:
        # Accelerate insists on a process's first precision, and a notebook trains many models.
        AcceleratorState._reset_state()
        return Accelerator(mixed_precision=chosen)


def current() -> torch.device:
    return torch.device(PartialState().device)


def memory() -> tuple[str, int]:
    """The kind of device that training runs on, and its memory in bytes."""
    if (device := current()).type == "cuda":
        return device.type, torch.cuda.get_device_properties(device).total_memory
    return device.type, psutil.virtual_memory().total


def require_room(
    name: str, model: nn.Module, forward: Callable[[], Any], *, batch_size: int, precision: str
) -> None:
    """Refuse a training step whose tensors alone exceed the device's memory.

    `forward` runs `model` on two examples, on the CPU. The estimate is a lower bound.
    """
    kind, have = memory()
    saved: dict[int, int] = {}

    def count(tensor: torch.Tensor) -> torch.Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda kept: kept):
        forward()
    for parameter in model.parameters():
        saved.pop(parameter.untyped_storage().data_ptr(), None)
    each = max(1, sum(saved.values()) / 2 / (1 if mixed(precision) == "no" else 2))
    # A trained weight comes with Adam's two moments.
    fixed = sum(p.nbytes * (3 if p.requires_grad else 1) for p in model.parameters())
    if (need := fixed + each * batch_size) > have:
        raise InputError(
            f"{name} needs at least {need / 1e9:.0f} GB to train on batches of {batch_size}, and "
            f"this {kind} has {have / 1e9:.0f} GB: room for about "
            f"{max(0, int((0.8 * have - fixed) / each))}. Lower batch_size, or use preset small."
        )
