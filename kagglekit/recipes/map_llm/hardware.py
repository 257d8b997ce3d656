"""Choose a base's precision and quantisation for this machine, and refuse one that cannot fit."""

from typing import Any

import torch

from kagglekit.errors import InputError
from kagglekit.recipes.map_llm import adapter, bases
from kagglekit.recipes.map_llm.config import Config, Member
from kagglekit.training import device

_NF4_BYTES = 0.52
# With quantize=auto, float weights may take this share of a device.
_FLOAT_SHARE = 0.6


def precision(asked: str, *, training: bool = False) -> str:
    """fp32, fp16 or bf16. A CPU predicts in fp32, so that every machine gives the same ranks."""
    if training and asked == "auto" and not torch.cuda.is_available():
        return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    return device.mixed(asked).replace("no", "fp32")


def weight_bytes(model: Any, precision: str, *, nf4: bool) -> float:
    total = sum(weight.numel() for weight in model.parameters())
    packed = sum(n_in * n_out for n_in, n_out in adapter.shapes(model).values()) if nf4 else 0
    return float((total - packed) * bases.DTYPES[precision].itemsize + packed * _NF4_BYTES)


def needs_nf4(model: Any, precision: str, memory: float) -> bool:
    return weight_bytes(model, precision, nf4=False) > _FLOAT_SHARE * memory


def plan_training(model: Any, member: Member, config: Config) -> tuple[str, bool]:
    """The precision, and whether the base is held in NF4. `model` needs no weights."""
    chosen, (kind, have) = precision(config.precision, training=True), device.memory()
    nf4 = config.quantize == "nf4" or (config.quantize == "auto" and needs_nf4(model, chosen, have))
    trained = member.lora_rank * sum(map(sum, adapter.shapes(model).values()))
    if config.method == "sft":
        trained += model.get_output_embeddings().weight.numel()
    # A trained weight comes with a gradient and Adam's two moments.
    need = weight_bytes(model, chosen, nf4=nf4) + 16 * trained
    size = sum(weight.numel() for weight in model.parameters())
    if config.epochs and (need > have or (kind == "cpu" and size > 1e10)):
        raise InputError(
            f"{member.backbone} needs a GPU with more than {need / 1e9:.0f} GB to train, and this "
            f"{kind} has {have / 1e9:.0f} GB. Use preset small, or a smaller backbone."
        )
    return chosen, nf4
