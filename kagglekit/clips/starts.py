"""Choose the models of an earlier run that a new one may start from or be taught by."""

from kagglekit import runs
from kagglekit.clips import saved
from kagglekit.clips.config import Member
from kagglekit.clips.examples import Examples
from kagglekit.errors import InputError, some
from kagglekit.settings import Fold


def _unleaked(examples: Examples, candidates: list[saved.Model], fold: Fold) -> list[saved.Model]:
    """Those that know nothing of what `fold` holds out."""
    leaks = [examples.leaks(fold, model.seen) for model in candidates]
    if all(leaks):
        unit, fewest = examples.kind.unit, min(leaks, key=len)
        raise InputError(
            f"Every model of {candidates[0].run.path} has learnt from a recording or a {unit} "
            f"that fold {fold} holds out: {some(fewest, 3)}. Use a run on the same "
            f"folds or on other {unit}s, or train with --fold all. If different {unit}s only "
            "share a `group` name, rename them."
        )
    return [model for model, leak in zip(candidates, leaks, strict=True) if not leak]


def encoder(examples: Examples, run: runs.Run, member: Member, fold: Fold) -> saved.Model:
    """The model whose encoder `member` starts from on `fold`: its namesake, if that is safe."""
    found = saved.models(examples.kind, run)
    if not (alike := [model for model in found if model.member.backbone == member.backbone]):
        raise InputError(
            f"{run.path} has no {member.backbone}, only "
            f"{some({model.member.backbone for model in found})}. Set the same backbone."
        )
    alike.sort(key=lambda m: (m.member.features != member.features, m.member.name != member.name))
    safe = _unleaked(examples, alike, fold)
    return next((m for m in safe if (m.member, m.fold) == (safe[0].member, fold)), safe[0])


def teachers(examples: Examples, run: runs.Run, fold: Fold) -> list[saved.Model]:
    found = saved.classifiers(examples.kind, run)
    if run.classes != examples.classes or found[0].config.reading != examples.config.reading:
        raise InputError(
            f"{run.path} cannot teach this run: its classes, sample_rate or clip_seconds differ."
        )
    return _unleaked(examples, found, fold)
