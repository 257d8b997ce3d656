"""Train one member's language models, a fold at a time, and score their held-out rows."""

import gc
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kagglekit import files, processes, tensors
from kagglekit.errors import InputError
from kagglekit.recipes.map_llm import (
    adapter,
    bases,
    fit_head,
    fit_sft,
    hardware,
    packed,
    proof,
    rescale,
    saved,
    tokens,
)
from kagglekit.recipes.map_llm.config import Config, Member
from kagglekit.recipes.map_llm.lesson import Lesson
from kagglekit.training import device, loop

# AWQ is calibrated on these, since `export` is given no data.
_CALIBRATION_ROWS = 128


class Workshop:
    """Making one fetches only the base's description, and refuses a base that will not do."""

    def __init__(self, config: Config, member: Member) -> None:
        self._config, self._member = config, member
        self._described = bases.fetch(member.backbone, weights=False)
        if bases.is_quantised(self._described):
            raise InputError(
                f"{member.backbone} is already quantised. Train on its float original, and name "
                "this one when predicting, with --set base=NAME."
            )
        self._skeleton = bases.skeleton(self._described)
        self._precision, self._nf4 = hardware.plan_training(self._skeleton, member, config)
        for name in ["trl", "peft"] * (config.method == "sft") + ["bitsandbytes"] * self._nf4:
            bases.library(name)
        self._revision = bases.revision(member.backbone, self._described)
        self._network: Any = None
        self._held_in_nf4 = False
        self._encoder = cache(partial(tokens.Encoder, self._described, config))

    def fit(self, model: saved.Model, lesson: Lesson, stage: str) -> dict[str, Any]:
        """Write the model's weights. Returns what its record should say."""
        config, member = self._config, self._member
        seed = loop.derive_seed(config.seed, stage, model.name)
        record = {"revision": self._revision, "size": self._skeleton.num_parameters()}
        dtype = bases.DTYPES[self._precision]
        drawn = np.random.default_rng(seed).permutation(len(lesson.rows))[:_CALIBRATION_ROWS]
        calibration = lesson.key.values(lesson.rows[drawn], config)
        processes.once(files.write_json)(model.folder / saved.CALIBRATION, calibration)
        if not config.epochs:
            loop.seed_everything(seed)
            classes, rank, alpha = len(model.run.classes), member.lora_rank, member.lora_alpha
            blank = adapter.Adapter(self._skeleton, classes, rank, alpha)
            processes.once(blank.save)(model.folder, dtype)
            return record | {"history": [], "example": None}
        fetch = partial(
            bases.weights, member.backbone, self._revision, pretrained=config.pretrained
        )
        processes.once(fetch)()  # Others on the same machine then find it in the cache.
        base = fetch()
        prompts = self._encoder(lesson.explanation)(lesson.values)
        how: dict[str, Any] = {
            "precision": self._precision,
            "seed": seed,
            "name": f"{stage} {model.name}",
        }
        how["checkpoint"] = _checkpoint(model)
        if config.method == "head":
            self._hold(base, nf4=self._nf4)
            loop.seed_everything(seed)
            learned, history = fit_head.fit(self._network, lesson, prompts, member, **how)
        else:
            self.release()
            loop.seed_everything(seed)
            network = bases.load(base, self._precision, nf4=self._nf4, device_map=_placement())
            learned, history = fit_sft.fit(base, network, lesson, prompts, member, **how)
            del network
        processes.once(learned.save)(model.folder, dtype)
        processes.once(tensors.save)(model.folder / rescale.SIZES, rescale.sizes(base))
        # It is validated as it will be served. A head is tuned to its base's rounding, and keeps
        # it. SFT goes on float weights, as published, where those fit.
        too_large = hardware.needs_nf4(self._skeleton, self._precision, device.memory()[1])
        self._hold(base, nf4=self._nf4 and (too_large or config.method == "head"))
        rows = proof.rows(config, lesson.explanation)
        example: dict[str, Any] = {"rows": rows, "logits": self.logits(model, rows).tolist()}
        example["arithmetic"] = "4-bit" if self._held_in_nf4 else self._precision
        return record | {"history": history, "example": example}

    def logits(self, model: saved.Model, values: Any) -> np.ndarray:
        """Those of the model that was just fitted, from the files that it left."""
        with packed.serving(self._network, model.folder) as score:
            found = score(self._encoder(model.explanation)(values))
        return proof.require_finite(model, found, self._precision)

    def _hold(self, base: Path, *, nf4: bool) -> None:
        if self._network is None or nf4 != self._held_in_nf4:
            self.release()
            self._network = packed.load(base, self._precision, nf4=nf4, device_map=_placement())
            self._held_in_nf4 = nf4

    def release(self) -> None:
        self._network = None
        gc.collect()
        torch.cuda.empty_cache()

    @processes.once
    def tidy(self, model: saved.Model) -> None:
        """Drop the checkpoint of a finished model."""
        files.remove(_checkpoint(model))


def _checkpoint(model: saved.Model) -> Path:
    is_folder = model.config.method == "sft"
    return model.folder / ("checkpoints" if is_folder else "checkpoint.safetensors")


def _placement() -> dict[str, torch.device]:
    return {"": device.current()}
