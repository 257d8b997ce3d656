"""Score prompts with transformers, packed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability
from torch.nn import functional as F

from kagglekit.errors import InputError
from kagglekit.recipes.map_llm import adapter, bases, packing
from kagglekit.recipes.map_llm.packing import Prompt

# Tokens a call: on a CPU few enough to stay in its cache, on a GPU enough to fill it.
_TOKENS = {"cpu": 1536, "cuda": 4096}
# Up to this many weights, there is room for a merged copy beside the base.
SMALL = 1e9


class _Convolution(nn.Linear):
    """The same product, by oneDNN. On an AMD with AVX-512 it is twice as fast as by MKL."""

    def forward(self, inputs: Tensor) -> Tensor:
        image = inputs.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        output = F.conv2d(image, self.weight[..., None, None], self.bias)
        return output.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


def load(folder: Path, precision: str, **options: Any) -> Any:
    """A base that takes packs."""
    bases.library("transformers").AttentionInterface.register(packing.ATTENTION, packing.attend)
    model = bases.load(folder, precision, attn_implementation=packing.ATTENTION, **options)
    if precision == "fp32" and model.device.type == "cpu" and get_cpu_capability() == "AVX512":
        for layer in model.base_model.modules() if is_float(model) else ():
            if type(layer) is nn.Linear:
                layer.__class__ = _Convolution
    # A layer that mixes tokens in any other way than by attention would mix rows. This calls the
    # whole model, head and all, since that is what makes compressed-tensors unpack its weights.
    with torch.no_grad():
        first, second = (_states(model, [[5, token], [5, 9, 6]])[1] for token in (6, 7))
    if (first - second).norm() > max(1e-5, 2 * torch.finfo(model.dtype).eps) * first.norm():
        raise InputError(f"{type(model).__name__} cannot be packed. Use a Llama or Qwen2 model.")
    return model


def is_float(model: Any) -> bool:
    return getattr(model, "hf_quantizer", None) is None


@contextmanager
def serving(model: Any, folder: Path) -> Iterator[Callable[[Sequence[Prompt]], np.ndarray]]:
    """`logits` for the adapter in `folder`. A narrow model is a fifth faster with it merged."""
    learned = adapter.Adapter.load(folder, model)
    small = is_float(model) and model.num_parameters() < SMALL
    with (learned.merged if small else learned.on)(model):
        yield partial(logits, model, learned.head)


def _states(model: Any, prompts: Sequence[Prompt]) -> Tensor:
    pack = {k: torch.from_numpy(v).to(model.device) for k, v in packing.pack(prompts).items()}
    return packing.last_states(model, **pack)


@torch.no_grad()
def states(
    model: Any, prompts: Sequence[Prompt], then: Callable[[Tensor], Tensor] = Tensor.float
) -> Tensor:
    """The last state of each prompt, passed through `then`. Equal prompts are computed once."""
    packs = packing.split(prompts, _TOKENS.get(model.device.type, _TOKENS["cpu"]))
    found = [
        then(_states(model.base_model, [prompts[row] for row in rows])).cpu() for rows in packs
    ]
    return torch.cat(found)[np.argsort(np.concatenate(packs))]


def logits(model: Any, head: Tensor, prompts: Sequence[Prompt]) -> np.ndarray:
    """(prompts, classes)."""
    if not prompts:
        return np.empty((0, len(head)), np.float32)
    return states(model, prompts, partial(adapter.logits, head=head)).numpy()
