"""Merge adapters into float weights, and quantise with AWQ."""

import math
from contextlib import closing
from pathlib import Path

import torch

from kagglekit import files, runs
from kagglekit.errors import InputError, unknown
from kagglekit.recipes.map_llm import adapter, bases, label_tokens, saved, sources, tokens
from kagglekit.recipes.map_llm.config import Serving
from kagglekit.recipes.map_llm.worker import Worker

FORMATS = ("merged", "awq")
# bfloat16 rounds away part of what an adapter adds, so models under this size stay in float32.
_LARGE = 2e9
_GROUP_SIZE = 128


def export(run: runs.Run, to: str) -> list[Path]:
    """Write each language model in the format `to`. What is already there is kept."""
    if to not in FORMATS:
        raise unknown("format", to, FORMATS)
    models = [model for model in saved.models(run) if model.member.is_llm]
    if not models:
        raise InputError(f"{run.path} holds no language model, so there is nothing to export.")
    targets = {sources.export_folder(model, to): model for model in models}
    for target, model in targets.items():
        if not target.exists():
            with files.new_folder(target) as partial:
                (_merge if to == "merged" else _quantise)(model, partial)
    return list(targets)


def _float_base(model: saved.Model) -> Path:
    return sources.find(model, [model], Serving(weights="adapter"), "transformers")


@torch.no_grad()
def _merge(model: saved.Model, target: Path) -> None:
    """A plain causal language model whose label tokens have the logits of `model`."""
    base = _float_base(model)
    network = bases.load(base, "bf16" if model.record["size"] > _LARGE else "fp32")
    tokenizer, learned = bases.tokenizer(base), adapter.Adapter.load(model.folder, network)
    learned.merge_into(network)
    ids = label_tokens.add(network, tokenizer, len(learned.head))
    # No label token is ever an input, so the head's rows may be tied to the embedding's.
    network.get_output_embeddings().weight[ids] = learned.head.to(network.dtype)
    network.save_pretrained(target)
    tokenizer.save_pretrained(target)


def _quantise(model: saved.Model, target: Path) -> None:
    with closing(Worker("awq")) as worker, files.beside(target.with_name("merged")) as scratch:
        worker.ask({})  # Finds out that llm-compressor is missing before an hour of merging.
        source = sources.export_folder(model, "merged")
        if model.config.method == "head":
            source = _float_base(model)
        elif not source.exists():
            _merge(model, source := scratch)
        rows = files.read_json(model.folder / saved.CALIBRATION)
        widths = [n_in for n_in, _ in adapter.shapes(bases.skeleton(source)).values()]
        request = {"source": str(source.absolute()), "target": str(target.absolute())}
        prompts = tokens.Encoder(source, model.config, model.explanation)(rows)
        worker.ask(request | {"prompts": prompts, "group_size": math.gcd(_GROUP_SIZE, *widths)})
