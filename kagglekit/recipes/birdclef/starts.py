"""Start from the weights of an earlier run, or of a checkpoint from anywhere."""

import logging
import pickle
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd
import safetensors
import timm
import torch
from torch import Tensor, nn

from kagglekit import backbones, files, runs
from kagglekit.errors import InputError, some
from kagglekit.folds import ALWAYS_TRAIN
from kagglekit.recipes.birdclef import saved, seen
from kagglekit.recipes.birdclef.config import Member
from kagglekit.recipes.birdclef.model import Detector
from kagglekit.settings import ALL, Fold

log = logging.getLogger(__name__)


class Start:
    """`path` is a run folder, one model's weights in it, or any other checkpoint."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"start_from: {path} does not exist. Name a run or a checkpoint.")
        self.path, self.models, self._same_folds = path, list[saved.Model](), False
        # A model's weights are in RUN/models/MEMBER/fold-K.
        above = path.resolve().parents[3:4]
        owner = [each for each in above if (each / runs.RUN_RECORD).is_file()]
        self.run = runs.load(path) if path.is_dir() else runs.load(*owner) if owner else None
        if self.run and self.run.recipe != "birdclef":
            if path.is_dir():
                raise InputError(f"{path} is a {self.run.recipe} run. Name one weights file in it.")
            self.run = None
        if self.run:
            self.models = saved.models(self.run)
            own = [
                model for model in self.models if model.folder.resolve() == path.resolve().parent
            ]
            if path.is_file():
                self.run, self.models = self.run if own else None, own

    @cached_property
    def digest(self) -> str:
        stored = [model.record["sha256"] for model in self.models]
        return files.digest(stored or files.digest_file(self.path))

    def stop_validating_on_seen(self, tables: Sequence[pd.DataFrame]) -> None:
        """Move the recordings that the start has learnt from out of every fold of `tables`.

        Where it had these very folds, they stay, and each model starts from one of its own fold.
        """
        if not self.run:
            return
        listing = seen.listed(self.run)
        held = [(k, rows) for table in tables for k, rows in table.groupby("fold") if k >= 0]
        self._same_folds = seen.among(tables[0], listing).all() and not any(
            seen.leaks(listing, fold, rows) for fold, rows in held
        )
        for table in () if self._same_folds else tables:
            if (known := seen.among(table, listing) & (table["fold"] >= 0)).any():
                message = "%s has learnt from %d of these %d recordings, so no fold holds them out."
                log.warning(message, self.path, known.sum(), len(table))
                table.loc[known, "fold"] = ALWAYS_TRAIN

    def load_into(self, network: Detector, member: Member, fold: Fold, classes: list[str]) -> None:
        if self.run:
            adopt(network, self._model(member, fold), classes)
        else:
            _load_backbone(network.backbone, _read(self.path), self.path, member.backbone)

    def _model(self, member: Member, fold: Fold) -> saved.Model:
        if not (found := alike(self.models, member)):
            have = some(sorted({model.member.backbone for model in self.models}))
            raise InputError(f"{self.path} has no {member.backbone}, only {have}. Set the same.")
        own = [model for model in found if model.fold == fold]
        if self._same_folds and fold != ALL and not own:
            raise InputError(
                f"Every {member.backbone} of {self.path} has learnt from clips that fold {fold} "
                "holds out. Train on a fold that it held out, or with --fold all."
            )
        return (own or found)[0]


def alike(models: Sequence[saved.Model], member: Member) -> list[saved.Model]:
    """The models of `member`'s architecture; first those that share its front end and name."""

    def architecture(each: Member) -> str:
        name = each.backbone.removeprefix("timm/")
        return name if ":" in name else name.partition(".")[0]

    found = [model for model in models if architecture(model.member) == architecture(member)]
    return sorted(
        found, key=lambda m: (m.member.features != member.features, m.member.name != member.name)
    )


@torch.no_grad()
def adopt(network: Detector, model: saved.Model, classes: list[str]) -> None:
    """Take `model`'s backbone and, where the shapes agree, its head for the classes both have."""
    earlier = model.network()
    network.backbone.load_state_dict(earlier.backbone.state_dict())
    if _fits(network.norm, earlier.norm):
        network.norm.load_state_dict(earlier.norm.state_dict())
    if _fits(network.hidden, earlier.hidden):
        network.hidden.load_state_dict(earlier.hidden.state_dict())
        places = pd.Index(model.all_classes).get_indexer(classes)
        shared = torch.from_numpy(places >= 0)
        for name in ("classifier", "attention"):
            pair = (getattr(each, name).parameters() for each in (network, earlier))
            for new, old in zip(*pair, strict=True):
                new[shared] = old[places[places >= 0]]


def _fits(new: nn.Module, old: nn.Module) -> bool:
    return [each.shape for each in new.parameters()] == [each.shape for each in old.parameters()]


def _read(path: Path) -> dict[str, Tensor]:
    try:
        # timm unwraps the usual layouts, and loads a pickle's tensors without running its code.
        return dict(timm.models.load_state_dict(str(path), weights_only=True))
    except (
        AttributeError,
        EOFError,
        IndexError,
        KeyError,
        RuntimeError,
        pickle.UnpicklingError,
        safetensors.SafetensorError,
    ):
        raise InputError(
            f"start_from: {path} is damaged, or holds more than tensors. Save the model's "
            "state_dict() alone, as .safetensors or with torch.save."
        ) from None


def _load_backbone(backbone: nn.Module, stored: dict[str, Tensor], path: Path, name: str) -> None:
    """The backbone may lie under any prefix, as in somebody's own model around it."""
    target = backbone.net if isinstance(backbone, backbones.Timm) else backbone
    wanted = {k: v for k, v in target.state_dict().items() if "num_batches_tracked" not in k}
    first = next(iter(wanted))
    prefixes = [key.removesuffix(first) for key in stored if key.endswith(first)]
    misfits = {
        prefix: [k for k, v in wanted.items() if _as(stored.get(prefix + k), v) is None]
        for prefix in prefixes or [""]
    }
    if len(whole := [prefix for prefix, missing in misfits.items() if not missing]) > 1:
        raise InputError(f"{path} holds a {name} under each of {some(whole)}. Save one alone.")
    if not whole:
        fewest = min(misfits.values(), key=len)
        raise InputError(
            f"{path} holds no {name}: {some(fewest, 3)} are missing or of other shapes. Set the "
            "backbone that it was trained with."
        )
    found = {key: _as(stored[whole[0] + key], value) for key, value in wanted.items()}
    target.load_state_dict(found, strict=False)


def _as(stored: Tensor | None, wanted: Tensor) -> Tensor | None:
    if stored is None or stored.shape == wanted.shape:
        return stored
    if wanted.ndim == 4 and stored.shape == wanted[:, :1].shape:
        # A network for one channel reads the first of ours, which is the level.
        return torch.cat([stored, stored.new_zeros(wanted[:, 1:].shape)], 1)
    return None
