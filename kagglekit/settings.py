"""Resolve a preset, a user's TOML file and single overrides into one checked configuration."""

import datetime
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

import pydantic
from pydantic import BeforeValidator, Field

from kagglekit import files, limits, parts
from kagglekit.errors import InputError, unknown

PRESETS = ("small", "best", "published")
ALL: Literal["all"] = "all"
Fold = int | Literal["all"]
# Members and stages name folders, so their names must be harmless in a path.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$", max_length=80)]
Share = Annotated[float, Field(ge=0, le=1)]
# Lets `--set key=value` stand for a list of one.
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
# A run stands for its folder.
Place = Annotated[
    Path, BeforeValidator(lambda value: Path(value) if isinstance(value, os.PathLike) else value)
]


class Settings(pydantic.BaseModel):
    # `--set` cannot tell that the 2024 of a column, folder or channel is meant as text.
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @pydantic.field_validator("*")
    @classmethod
    def _check_size(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        most = limits.SETTINGS.get(info.field_name or "", limits.ANY_SETTING)
        for each in value if isinstance(value, tuple) else [value]:
            if isinstance(each, int | float) and abs(each) > most:
                raise ValueError(f"{info.field_name} is {each}, and its limit is {most:,}")
        return value


class Member(Settings):
    """One model of an ensemble. A recipe adds its front end's settings."""

    name: Name
    backbone: str
    train_folds: Annotated[tuple[Fold, ...], OneOrMore, Field(min_length=1)] = (0,)


class Config(Settings):
    """What every recipe's configuration holds."""

    members: Annotated[Sequence[Member], Field(min_length=1)]
    stages: Annotated[tuple[Name, ...], OneOrMore, Field(min_length=1)]
    folds: int = Field(5, ge=2)
    seed: int = Field(0, ge=0)
    epochs: int = Field(ge=0)
    batch_size: int = Field(ge=1)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(0.0, ge=0)
    warmup: Share = 0.0
    max_grad_norm: float = Field(0.0, ge=0)
    ema_decay: float = Field(0.0, ge=0, lt=1)
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"

    @property
    def plan(self) -> list[tuple[Any, Fold]]:
        """Every model of a stage."""
        return [(member, fold) for member in self.members for fold in member.train_folds]

    @property
    def coupled_decay(self) -> float:
        """An L2 penalty in the loss, to take the place of `weight_decay`."""
        return 0.0

    @property
    def own_parts(self) -> list[str]:
        """The import paths of the user's own code."""
        names = [getattr(self, key, None) for key in ("loss", "augmentation")]
        names += [member.backbone for member in self.members]
        return sorted({name for name in names if name and parts.is_path(name)})

    def changed(self, **changes: object) -> Self:
        """A checked copy, with `changes` made as `--set` makes them."""
        own = dict(self) | self.model_dump()  # A dump alone lacks what a run does not record.
        if "folds" not in self.model_fields_set:
            del own["folds"]  # The data's own folds may still decide their number.
        return resolve(type(self), [own, changes], None)

    def with_folds(self, count: int) -> Self:
        """For data that brings `count` folds. A member planned for every fold stays so."""
        members = []
        for member in self.members:
            wanted = member.train_folds
            if wanted == tuple(range(self.folds)):
                wanted = tuple(range(count))
            if beyond := [k for k in wanted if k != ALL and k >= count]:
                raise InputError(f"The data has no fold {beyond[0]}. Use 0 to {count - 1}, or all.")
            members.append(member.model_dump() | {"train_folds": wanted})
        return self.changed(folds=max(2, count), members=members)

    @pydantic.model_validator(mode="after")
    def _check_plan(self) -> "Config":
        for what, names in (
            ("member names", [member.name.lower() for member in self.members]),
            ("stages", self.stages),
            *(("folds", member.train_folds) for member in self.members),
        ):
            if len(set(names)) < len(names):
                raise ValueError(f"{what} repeat: {list(names)}")
        for member in self.members:
            for fold in member.train_folds:
                if fold != ALL and not 0 <= fold < self.folds:
                    raise ValueError(f"there is no fold {fold}; use 0 to {self.folds - 1}, or all")
        return self


SettingsT = TypeVar("SettingsT", bound=Settings)
ConfigT = TypeVar("ConfigT", bound=Config)


def check(kind: type[SettingsT], values: Mapping[str, Any], also: Sequence[str] = ()) -> SettingsT:
    """Build `kind` from `values`, or say what is wrong. `also` lists keys valid elsewhere."""
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            reason = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                reason = str(unknown("setting", problem["loc"][-1], [*kind.model_fields, *also]))
            elif problem["type"] == "value_error":
                reason = f"Bad settings: {reason}."
            else:
                given = "" if problem["type"] == "missing" else f" = {problem['input']!r}"
                reason = f"Setting {key}{given}: {reason}."
            problems.append(reason)
        raise InputError("\n".join(list(dict.fromkeys(problems))[:3])) from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(files.read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def parse(assignments: Sequence[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` pairs. A value is TOML (3, true, [1, 2]) or else plain text."""
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write --set KEY=VALUE.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except ValueError:
            value = text
        values[key] = text if isinstance(value, datetime.date | datetime.time) else value
    return values


def preset(
    kind: type[ConfigT],
    folder: Path,
    name: str,
    config: files.PathLike | None,
    changes: Mapping[str, Any],
    fold: Fold | Sequence[Fold] | None,
) -> ConfigT:
    """The preset `name` in `folder`, changed by the TOML file `config` and then by `changes`."""
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    paths = [folder / f"{name}.toml", *([Path(config)] if config else [])]
    return resolve(kind, [*map(read_toml, paths), changes], fold)


def resolve(
    kind: type[ConfigT], layers: Sequence[Mapping[str, Any]], fold: Fold | Sequence[Fold] | None
) -> ConfigT:
    """Merge `layers`, later ones winning, and keep the folds named in `fold`.

    A member's setting given at the top level applies to every member, except those of the same
    layer that state their own. A `backbone` without a list of members makes it one member.
    """
    (member_kind,) = get_args(kind.model_fields["members"].annotation)
    member_keys = [key for key in member_kind.model_fields if key != "name"]
    values: dict[str, Any] = {}
    shared: dict[str, Any] = {}
    members: list[dict[str, Any]] = []
    planned = kind.model_fields["folds"].default
    for layer in layers:
        common = {key: value for key, value in layer.items() if key in member_keys}
        shared |= common
        values |= {k: v for k, v in layer.items() if k in kind.model_fields or k not in common}
        if "members" in layer:
            listed = layer["members"]
            if not isinstance(listed, list | tuple) or not all(isinstance(m, dict) for m in listed):
                raise InputError("members must be a list of tables: one [[members]] for each.")
            members = [{"name": f"member{i}"} | shared | m for i, m in enumerate(listed)]
            planned = layer.get("folds", planned)
            continue
        if "backbone" in layer:
            every = [k for member in members for k in _folds_of(member)]
            first = members[0] if members else {}
            members = [first | {"name": "model", "train_folds": list(dict.fromkeys(every))}]
        if isinstance(count := layer.get("folds"), int) and 0 < count <= limits.SETTINGS["folds"]:
            members = [m | {"train_folds": _wrapped(m, planned, count)} for m in members]
            planned = count
        members = [member | common for member in members]
    wanted = [fold] if isinstance(fold, int | str) else [] if fold is None else list(fold)
    if wanted:
        members = _on_folds(members, list(dict.fromkeys(wanted)))
    return check(kind, values | {"members": members}, also=member_keys)


def _folds_of(member: Mapping[str, Any]) -> list[Fold]:
    folds = member.get("train_folds", [0])
    return list(folds) if isinstance(folds, list | tuple) else [folds]


def _wrapped(member: Mapping[str, Any], planned: int, count: int) -> list[Fold]:
    """A member `planned` for every fold stays so. One for more folds than there are wraps round."""
    if len(own := _folds_of(member)) == planned and own == list(range(planned)):
        return list(range(count))
    return list(dict.fromkeys(k % count if isinstance(k, int) else k for k in _folds_of(member)))


def _on_folds(members: list[dict[str, Any]], wanted: list[Fold]) -> list[dict[str, Any]]:
    """A fold goes to the members that list it, or to every member when none does."""
    listed = {k for member in members for k in _folds_of(member)}
    chosen = [
        member | {"train_folds": [k for k in wanted if k in _folds_of(member) or k not in listed]}
        for member in members
    ]
    return [member for member in chosen if member["train_folds"]]
