"""Helpers that keep a module's forward pass exportable by `torch.export`."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def is_capturing_graph() -> bool:
    """Return whether the caller is being exported, compiled or traced."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def disable_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    """Return a context in which autocast is off on the device of `tensor`.

    `torch.export` records every autocast block as a subgraph, and OpenVINO binds the wrong
    weights inside subgraphs. So no block is entered when autocast is already off.
    """
    device_type = tensor.device.type
    if torch.is_autocast_enabled(device_type):
        return torch.autocast(device_type, enabled=False)
    return nullcontext()
