"""Which back end serves a model, and from which folder of weights."""

import importlib.util
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kagglekit import files
from kagglekit.errors import InputError, unknown
from kagglekit.kaggle import places, separate
from kagglekit.recipes.map_llm.config import Serving
from kagglekit.recipes.map_llm.saved import Model

BACKENDS = ("auto", "transformers", "vllm")
# Marks a base that is a Kaggle dataset or model.
ON_KAGGLE = "kaggle:"


def backend(asked: str) -> str:
    if asked not in BACKENDS:
        raise unknown("backend", asked, BACKENDS)
    if asked == "auto" and importlib.util.find_spec("vllm"):
        import torch

        asked = "vllm" if torch.cuda.is_available() else asked
    return asked.replace("auto", "vllm" if separate.exists("vllm") else "transformers")


def given_bases(models: Sequence[Model], options: Serving) -> dict[str, str]:
    """`base`, by member. Each entry is MEMBER=BASE, or BASE if there is one backbone."""
    llms = {model.member.name: model.member.backbone for model in models if model.member.is_llm}
    given = {}
    for entry in options.base:
        member, _, name = entry.partition("=")
        if member in llms and name:
            given[member] = name
        elif len(set(llms.values())) == 1:
            given |= dict.fromkeys(llms, entry)
        else:
            raise InputError(f"Write base as MEMBER=BASE, for a member among {sorted(llms)}.")
    return given


def place(model: Model, base: str | None = None) -> str:
    """Where a bundle keeps the model's base, or `base` in its stead. Equal bases share a place."""
    own = (model.member.backbone, model.record["revision"], model.config.pretrained)
    return f"bases/{files.digest(base or own)[:12]}"


def export_folder(model: Model, kind: str) -> Path:
    """AWQ quantises each merged model as published, but with a head only the shared base."""
    if kind == "awq" and model.config.method == "head":
        return model.run.path / f"{place(model)}-awq"
    return model.folder / kind


def exported(model: Model, others: Sequence[Model], kind: str) -> Path | None:
    """The model's export. A quantised base serves the models of other runs too."""
    own = export_folder(model, kind)
    found = [own]
    if own.parent != model.folder:
        relative = own.relative_to(model.run.path)
        found += [*(other.run.path / relative for other in others), _bundled(str(relative))]
    return next((folder for folder in found if (folder / "config.json").is_file()), None)


def _bundled(where: str) -> Path:
    with suppress(InputError):
        return places.file(where)
    return Path(where)


def find(model: Model, others: Sequence[Model], options: Serving, engine: str) -> Path:
    """The folder of the weights that `engine` loads for `model`. It may have to be downloaded."""
    from kagglekit.recipes.map_llm import bases

    given, kind = given_bases(others, options).get(model.member.name), options.weights
    if kind in ("merged", "awq"):
        if given:
            raise InputError(f"weights={kind} needs no base. Leave one of the two out.")
        if found := exported(model, others, kind):
            return found
        raise InputError(f"Run `kagglekit export {model.run.path} --to {kind}` first.")
    quantised = exported(model, others, "awq")
    if quantised and kind == "auto" and engine == "vllm" and not given:
        return quantised
    if given and given.startswith(ON_KAGGLE):
        return places.input(given.removeprefix(ON_KAGGLE))
    if (shipped := _bundled(place(model, given))).is_dir():
        return shipped
    if given:
        return bases.fetch(given)
    name = model.member.backbone
    if Path(name).is_absolute() and not Path(name).exists():
        raise InputError(f"The base of {model.folder} was in {name}. Name it with --set base=DIR.")
    return bases.weights(name, model.record["revision"], pretrained=model.config.pretrained)
