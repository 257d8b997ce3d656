"""Carry an adapter over to an AWQ copy of its base.

AWQ does more than round. It scales a projection's inputs up, and what feeds them down. An adapter
on such a base would see inputs, and add to outputs, of other sizes than it was trained on. So a
model keeps a few `sizes` of its float base. Comparing them with the AWQ copy gives the scales.
"""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from kagglekit.recipes.map_llm import bases

SIZES = "sizes.safetensors"
# In a Llama or Qwen2 layer: what is scaled down, and the projections that make up for it.
_FEEDS = {
    "input_layernorm": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "post_attention_layernorm": ("mlp.gate_proj", "mlp.up_proj"),
    "self_attn.v_proj": ("self_attn.o_proj",),
    "mlp.up_proj": ("mlp.down_proj",),
}
_SOURCE = re.compile(rf"(.*\.)({'|'.join(_FEEDS)})")
# A row's size is taken from its first columns, so that a tenth of a large matrix is read.
_COLUMNS = 512


def _open(folder: Path, stack: ExitStack) -> dict[str, Any]:
    opened = [stack.enter_context(safe_open(path, "pt")) for path in folder.glob("*.safetensors")]
    return {name: file.get_slice(name) for file in opened for name in file.keys()}  # noqa: SIM118


def sizes(folder: Path) -> dict[str, Tensor]:
    """Each norm's weights, and the length of each row of a projection that feeds another."""
    found = {}
    with ExitStack() as stack:
        for name, weight in _open(folder, stack).items():
            if _SOURCE.fullmatch(source := name.removesuffix(".weight")):
                is_norm = len(weight.get_shape()) == 1
                found[source] = (
                    weight[:].float() if is_norm else weight[:, :_COLUMNS].float().norm(dim=1)
                )
    return found


def is_awq(folder: Path) -> bool:
    described = bases.description(folder).get("quantization_config") or {}
    groups = described.get("config_groups", {}).values()
    if described.get("format") == "pack-quantized":
        return all(group["weights"]["num_bits"] == 4 for group in groups)
    return described.get("quant_method") == "awq"


def _nibbles(packed: Tensor, order: tuple[int, ...] = tuple(range(8))) -> Tensor:
    """Each int32 as its eight 4-bit numbers, along the last axis."""
    return ((packed[..., None] >> 4 * torch.tensor(order, dtype=torch.int32)) & 15).flatten(-2)


def _first_columns(stored: dict[str, Any], name: str) -> Tensor:
    """(outputs, inputs) of a projection, from AutoAWQ's or compressed-tensors' packing."""
    if f"{name}.qweight" in stored:
        order, packed = (0, 4, 1, 5, 2, 6, 3, 7), stored[f"{name}.qweight"]
        steps, inputs = stored[f"{name}.scales"][:].T, packed.get_shape()[0]
        values = _nibbles(packed[:_COLUMNS], order).T
        zeros = _nibbles(stored[f"{name}.qzeros"][:], order).T
    elif f"{name}.weight_packed" in stored:
        packed, steps = stored[f"{name}.weight_packed"], stored[f"{name}.weight_scale"][:]
        values, inputs = _nibbles(packed[:, : _COLUMNS // 8]), 8 * packed.get_shape()[1]
        zeros = torch.full(steps.shape, 8)
        if f"{name}.weight_zero_point" in stored:
            zeros = _nibbles(stored[f"{name}.weight_zero_point"][:].T).T[: len(steps)]
    else:
        return torch.as_tensor(stored[f"{name}.weight"][:, :_COLUMNS].float())
    groups = torch.arange(values.shape[1]) // (inputs // steps.shape[1])
    return torch.as_tensor((values - zeros[:, groups]) * steps[:, groups].float())


def scales(before: dict[str, Tensor], folder: Path) -> dict[str, Tensor]:
    """By source: what the AWQ copy in `folder` has multiplied each of its outputs by."""
    found: dict[str, Tensor] = {}
    with ExitStack() as stack:
        stored = _open(folder, stack)
        # Norms first: a projection's columns must be restored before its rows are measured.
        for source in sorted(before, key=lambda name: name.endswith("_proj")):
            layer, kind = _parts(source)
            if kind.endswith("_proj"):
                norm = next(name for name, fed in _FEEDS.items() if kind in fed)
                after = _first_columns(stored, source) * found[layer + norm][:_COLUMNS]
                after = after.norm(dim=1)
            else:
                after = stored[f"{source}.weight"][:].float()
            found[source] = torch.where(before[source] * after > 0, after / before[source], 1.0)
    return found


def _parts(source: str) -> tuple[str, str]:
    kind = next(name for name in _FEEDS if source.endswith(name))
    return source.removesuffix(kind), kind


def apply(changes: dict[str, Tensor], found: dict[str, Tensor]) -> dict[str, Tensor]:
    """An adapter's weights, by PEFT's names, for a base that has the scales `found`."""
    changes = {name: value.float().clone() for name, value in changes.items()}
    for source, scale in found.items():
        layer, kind = _parts(f"base_model.model.{source}")
        downs = [changes[f"{layer}{fed}.lora_A.weight"] for fed in _FEEDS[kind]]
        # With grouped heads v is narrower than o's input, and AWQ leaves that pair alone.
        if downs[0].shape[1] == len(scale):
            for down in downs:
                down /= scale
            if kind.endswith("_proj"):
                changes[f"{layer}{kind}.lora_B.weight"] *= scale[:, None]
    return changes
