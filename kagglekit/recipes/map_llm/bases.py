"""Find, size up and load the frozen language model under a member's adapters."""

import importlib
import logging
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from kagglekit import files
from kagglekit.errors import InputError, some

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# Code and pickles in a model's repository are never fetched.
_DESCRIPTION = ["*.json", "*.txt", "*.model", "*.jinja"]
_NESTED = ["*/*"]


def library(name: str) -> Any:
    """One of the extra `llm`. TRL reports each training to Hugging Face unless this is set."""
    try:
        importlib.import_module("huggingface_hub.constants").HF_HUB_DISABLE_TELEMETRY = True  # type: ignore[attr-defined]
        if name in ("bitsandbytes", "peft", "trl"):
            _import_bitsandbytes()
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"A language model needs {error.name}: pip install 'kagglekit[llm]'. "
            "backbone=tfidf does without."
        ) from None


def _import_bitsandbytes() -> None:
    """On some CPUs it would download a kernel from the Hub, and run it, as it is imported."""
    kernels, sys.modules["kernels"] = sys.modules.get("kernels"), ModuleType("kernels")
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    try:
        importlib.import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        sys.modules.update({"kernels": kernels} if kernels else {})


@contextmanager
def _reading(folder: Path) -> Iterator[Any]:
    transformers = library("transformers")
    try:
        yield transformers
    except (OSError, ValueError, ImportError, library("safetensors").SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"Cannot load {folder} as a causal language model: {reason}") from None


def fetch(name: str, *, weights: bool = True, revision: str | None = None) -> Path:
    """The folder of `name`, which is a path or a model on the Hugging Face Hub."""
    if (Path(name) / "config.json").is_file():
        return Path(name)
    hub, wanted = library("huggingface_hub"), [*_DESCRIPTION, *["*.safetensors"] * weights]
    cure = "Name a folder with config.json, or a model on the Hugging Face Hub that you can reach."
    if Path(name).exists() or name.startswith(("/", ".")):
        raise InputError(f"{name} holds no model. {cure}")
    try:
        return Path(
            hub.snapshot_download(
                name, revision=revision, allow_patterns=wanted, ignore_patterns=_NESTED
            )
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot fetch {name} ({type(error).__name__}). {cure}") from None


def weights(name: str, revision: str | None, *, pretrained: bool) -> Path:
    """The folder of a base as it is trained on."""
    folder = fetch(name, weights=pretrained, revision=revision)
    return folder if pretrained else _randomised(folder)


def revision(name: str, folder: Path) -> str | None:
    """The Hub's commit that `fetch` gave for `name`. It names the snapshot's folder."""
    return None if folder == Path(name) else folder.name


def contents(folder: Path) -> list[Path]:
    """The files that loading reads."""
    return sorted(path for each in (*_DESCRIPTION, "*.safetensors") for path in folder.glob(each))


def description(folder: Path) -> dict[str, Any]:
    return dict(files.read_json(folder / "config.json"))


def is_quantised(folder: Path) -> bool:
    return bool(description(folder).get("quantization_config"))


def tokenizer(folder: Path) -> Any:
    with _reading(folder) as transformers:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def skeleton(folder: Path) -> Any:
    """The model without its weights."""
    with _reading(folder) as transformers, torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)


def _randomised(folder: Path) -> Path:
    """A model like that in `folder` with random weights, the same on every machine."""
    described = [files.digest_file(p) for p in contents(folder) if p.suffix != ".safetensors"]
    target = files.cache_folder() / "random-bases" / files.digest(described)[:16]
    if not target.exists():
        model = skeleton(folder).to(torch.bfloat16).to_empty(device="cpu")
        model.tie_weights()
        for name, weight in model.named_parameters():
            if weight.ndim == 1:
                weight.data.fill_(not name.endswith("bias"))
                continue
            # RandomState never changes its stream. Large weights repeat a prime number of draws.
            draws = np.random.RandomState(zlib.crc32(name.encode()))
            values = draws.normal(0, weight.shape[-1] ** -0.5, min(weight.numel(), 1_000_003))
            weight.data.copy_(torch.from_numpy(np.resize(values.astype("f4"), weight.shape)))
        with files.new_folder(target) as partial:
            model.save_pretrained(partial)
            tokenizer(folder).save_pretrained(partial)
    return target


def load(folder: Path, precision: str, *, nf4: bool = False, **options: Any) -> Any:
    """The frozen model, in evaluation mode. `options` are those of `from_pretrained`."""
    with _reading(folder) as transformers:
        if nf4:
            library("bitsandbytes")
            options["quantization_config"] = transformers.BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
                bnb_4bit_compute_dtype=DTYPES[precision],
            )
        model, found = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=DTYPES[precision],
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    if missing := sorted(found["missing_keys"]):
        raise InputError(f"{folder} lacks the weights {some(missing)}. Copy it again.")
    for layer in model.modules() if nf4 else ():
        # Or its first prediction on such a CPU repacks the weights, and it can train no more.
        layer.support_avx512bf16_for_cpu = False
    return model.requires_grad_(False)


def get_checkpointing_name() -> str:
    """Return transformers' name for gradient checkpointing, which 5.23 changed."""
    is_renamed = hasattr(library("transformers").PreTrainedModel, "activation_checkpointing_enable")
    return "activation_checkpointing" if is_renamed else "gradient_checkpointing"


def enable_checkpointing(model: Any) -> None:
    """Make the transformers `model` recompute activations in the backward pass."""
    getattr(model, f"{get_checkpointing_name()}_enable")({"use_reentrant": False})
