"""Named arrays on disk, as safetensors: reading them executes nothing."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch

from kagglekit import files
from kagglekit.errors import InputError


def save(path: Path, values: Mapping[str, torch.Tensor | np.ndarray]) -> None:
    # Copies, because safetensors refuses tensors that share memory or are not row-major.
    own = {
        name: torch.as_tensor(value).to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, value in values.items()
    }
    with files.replacing(path) as partial:
        # save_file() would make the file readable by its owner alone.
        partial.write_bytes(safetensors.torch.save(own))


def load(path: Path) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Copy it again.") from None
