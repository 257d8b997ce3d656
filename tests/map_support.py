"""Small tools that the tests of map-llm share."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from kagglekit import tensors
from kagglekit.recipes import map_llm
from kagglekit.recipes.map_llm import adapter, bases

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LABEL = "Category:Misconception"


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def log_probs(run, data, **settings):
    """From every model on every row, unless `settings` say otherwise."""
    return np.log(map_llm.score_test(run, data, **{"cascade_loss": 0} | settings).probs.to_numpy())


def write_table(folder, name="train.csv", **columns):
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_csv(folder / name, index=False)
    return folder


def as_autoawq(source, target, seed=0):
    """Save `source` in AutoAWQ's format, with scales drawn at random. Returns it, unrounded."""
    rng, model = torch.Generator().manual_seed(seed), bases.load(Path(source), "fp32")
    for layer in model.model.layers:
        attention, mlp = layer.self_attn, layer.mlp
        for before, after in (
            (layer.input_layernorm, (attention.q_proj, attention.k_proj, attention.v_proj)),
            (layer.post_attention_layernorm, (mlp.gate_proj, mlp.up_proj)),
            (mlp.up_proj, (mlp.down_proj,)),
        ):
            scales = (0.7 + 0.25 * torch.randn(len(before.weight), generator=rng)).exp()
            before.weight.data.t().div_(scales)
            for each in after:
                each.weight.data *= scales
    stored = {name: value.half() for name, value in model.state_dict().items()}

    def packed(numbers):
        eights = numbers.T.reshape(numbers.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]].long()
        return (eights << 4 * torch.arange(8)).sum(-1).int()

    for name in adapter.shapes(model):
        weight = model.get_submodule(name).weight.data
        groups = weight.unflatten(1, (-1, 32))
        steps = ((groups.amax(2, True) - groups.amin(2, True)) / 15).half().float()
        zeros = (-groups.amin(2, True) / steps).round().clamp(0, 15)
        numbers = ((groups / steps).round() + zeros).clamp(0, 15)
        del stored[f"{name}.weight"]
        stored[f"{name}.qweight"] = packed(numbers.flatten(1))
        stored[f"{name}.qzeros"] = packed(zeros[..., 0])
        stored[f"{name}.scales"] = steps[..., 0].T.half()
    shutil.copytree(source, target)
    tensors.save(target / "model.safetensors", stored)
    how = {
        "quant_method": "awq",
        "bits": 4,
        "group_size": 32,
        "zero_point": True,
        "version": "gemm",
    }
    described = bases.description(target) | {"quantization_config": how}
    (target / "config.json").write_text(json.dumps(described))
    return model
