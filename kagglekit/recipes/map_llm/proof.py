"""Made-up rows whose logits every back end must reproduce before it is trusted."""

import numpy as np

from kagglekit.errors import InputError
from kagglekit.recipes.map_llm.config import CORRECT, Config
from kagglekit.recipes.map_llm.saved import Model

_TEXTS = (
    ("What is 3 times 4?", "I think this because three lots of four make twelve."),
    ("What is 3 times 4?", "I added the two numbers together and got 7"),
    ("Which is larger, 0.5 or 0.25?", "not sure, it was a guess"),
)
# The error allowed, as a share of the logits' spread, by the coarsest arithmetic on either side.
_TOLERANCES = {"fp32": 0.002, "fp16": 0.15, "bf16": 0.15, "4-bit": 0.6}
_LEAST_SPREAD = 0.05


def rows(config: Config, explanation: str) -> list[list[str]]:
    """Values for the template's fields. No user's text is stored with a model."""
    return [
        [{explanation: own, CORRECT: "No"}.get(field, other) for field in config.prompt.fields]
        for other, own in _TEXTS
    ]


def error(found: np.ndarray, expected: np.ndarray) -> float:
    """As a share of the logits' spread. A model that has learnt nothing has next to none."""
    spread = np.sqrt(expected.var(1).mean()) + _LEAST_SPREAD
    return float(np.sqrt((found - expected).var(1).mean()) / spread)


def check(model: Model, found: np.ndarray, arithmetic: str, where: str) -> None:
    example = model.record["example"]
    limit = max(_TOLERANCES[arithmetic], _TOLERANCES[example["arithmetic"]])
    if not (off := error(found, np.array(example["logits"]))) <= limit:
        raise InputError(
            f"{model.folder} does not reproduce its stored example with {where}: the logits are "
            f"off by {off:.1%}, and {limit:.1%} is allowed. Check that the base is "
            f"{model.member.backbone} and that the run is undamaged. A small model may not "
            "survive 4 bits: use --set weights=adapter."
        )


def require_finite(model: Model, logits: np.ndarray, arithmetic: str) -> np.ndarray:
    if bad := int((~np.isfinite(logits)).any(1).sum()):
        cure = "It overflows in fp16: use precision=bf16, or fp32 on a T4."
        raise InputError(
            f"{model.folder} gave NaN or infinity for {bad} of {len(logits)} rows. "
            + (cure if arithmetic == "fp16" else "Its weights or its base are damaged.")
        )
    return logits
