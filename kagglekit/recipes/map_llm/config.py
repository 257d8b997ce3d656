"""The recipe's settings. docs/map-llm.md explains each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from kagglekit import settings, tables
from kagglekit.files import PathLike
from kagglekit.recipes.map_llm.template import Template
from kagglekit.settings import Fold, OneOrMore, Share

TFIDF = "tfidf"
# The competition's columns, and the prompt's field that is worked out from its labels.
QUESTION, ANSWER, CATEGORY, MISCONCEPTION = "QuestionId", "MC_Answer", "Category", "Misconception"
CORRECT = "Correct"
PROMPT = (
    "Question: {QuestionText}\nAnswer: {MC_Answer}\nCorrect: {Correct}\n"
    "Student Explanation: {StudentExplanation}\nLabel: "
)


def _anchored(name: Any) -> Any:
    """A folder is recorded in full, so that the run finds it from any working folder."""
    if isinstance(name, str | Path) and name != TFIDF:
        path = Path(name).expanduser()
        return str(path.absolute() if (path / "config.json").is_file() else name)
    return name


class Member(settings.Member):
    backbone: Annotated[str, BeforeValidator(_anchored)]
    learning_rate: float = Field(gt=0)
    lora_rank: int = Field(ge=1, le=512)
    lora_alpha: float = Field(gt=0)

    @property
    def is_llm(self) -> bool:
        return self.backbone != TFIDF


class Prediction(settings.Settings):
    """The settings that `predict` may change without training again."""

    top: int = Field(default=3, ge=1)
    fit_weights: bool = True
    cascade_loss: Share = 0.0005


class Serving(Prediction):
    """With those that belong to one machine, and so are not stored in a run."""

    weights: Literal["auto", "adapter", "merged", "awq"] = "auto"
    base: Annotated[tuple[Annotated[str, BeforeValidator(str)], ...], OneOrMore] = ()
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"
    gpus: int | None = Field(default=None, ge=1)
    vllm: dict[str, Any] = Field(default_factory=dict)


class Config(settings.Config, Prediction):
    members: Annotated[Sequence[Member], Field(min_length=1)]

    # Data. Without a label_column, the table is the competition's.
    template: str = PROMPT
    label_column: str | None = None
    group_column: str | None = None
    id_column: str | None = None
    split_by: str | None = None
    repair: bool = True
    max_rows: int | None = Field(None, ge=1)
    max_tokens: int = Field(384, ge=16)

    # Language models
    method: Literal["head", "sft"] = "head"
    pretrained: bool = True
    quantize: Literal["auto", "nf4", "none"] = "auto"
    checkpointing: bool = False
    lora_dropout: float = Field(0.0, ge=0, lt=1)
    accumulation: int = Field(1, ge=1)
    rows_per_prefix: int = Field(8, ge=1)
    soft_weight: Share = 0.5

    tfidf_penalty: float = Field(0.14, gt=0)

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> "Config":
        labels = [CATEGORY, MISCONCEPTION] if self.label_column is None else [self.label_column]
        inputs = [*self.prompt.fields, self.group_column or ""]
        if {*map(tables.plain, labels)} & {*map(tables.plain, inputs)}:
            raise ValueError("the template or group_column names the label, and gives it away")
        if self.is_map and set(self.prompt.fields) == {CORRECT}:
            raise ValueError("the template names no column of the table")
        if self.method == "sft" and len(self.stages) > 1:
            raise ValueError("later stages learn from soft labels, which need method=head")
        if self.method == "sft" and self.ema_decay:
            raise ValueError("ema_decay needs method=head")
        if self.method == "head" and self.accumulation > 1:
            raise ValueError("accumulation needs method=sft. Use batch_size and checkpointing")
        return self

    @property
    def prompt(self) -> Template:
        return Template.parse(self.template)

    @property
    def is_map(self) -> bool:
        return self.label_column is None


def preset(
    name: str = "small",
    /,
    *,
    config: PathLike | None = None,
    fold: Fold | Sequence[Fold] | None = None,
    **changes: Any,
) -> Config:
    """The preset `name`, changed by the TOML file `config` and then by `changes`."""
    return settings.preset(Config, Path(__file__).with_name("presets"), name, config, changes, fold)
