"""What a rehearsal's two runs say about the real one."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from kagglekit.errors import InputError
from kagglekit.kaggle.sandbox import Outcome


@dataclass(frozen=True)
class Limits:
    """A competition's time, the rows of its hidden test set, and its machine's memory in GB."""

    minutes: float | None
    rows: int | None
    memory: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"--{name} must be a positive number, not {value}.")


@dataclass(repr=False)
class Verdict:
    """`projected_minutes` is the least and the most that the full test set would take here."""

    submission: Path | None = None
    peak_gb: float = 0.0
    projected_minutes: tuple[float, float] | None = None
    findings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    not_imitated: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = [*self.findings, "Not imitated:", *(f"  - {each}" for each in self.not_imitated)]
        return "\n".join(["The rehearsal passed.", *lines])

    def judge_time(
        self, commit: Outcome, rerun: Outcome, rows: int, limits: Limits, *, own: bool
    ) -> None:
        """Scale what depends on the test set up to its full size. An `own` notebook gets a range,
        since only it knows how much of its time is start-up."""
        if not limits.rows:
            self.not_imitated.append("the full test set: give --rows and --minutes to project it")
            return
        factor = max(1.0, limits.rows / rows)
        # Models that the budget left out even here count in full.
        seconds = [each for pace in rerun.paces for each in pace["seconds"]]
        spent = sum(pace["seconds"][model] for pace in rerun.paces for model in pace["kept"])
        low = high = rerun.seconds - spent + factor * sum(seconds)
        if own or not seconds:
            low = max(low, rerun.seconds + (factor - 1) * (rerun.seconds - commit.seconds))
            high = max(low, rerun.seconds + (factor - 1) * (rerun.seconds - rerun.install_seconds))
        self.projected_minutes = low / 60, high / 60
        amount = " to ".join(dict.fromkeys(f"{each:.1f}" for each in self.projected_minutes))
        limit = f", against a limit of {limits.minutes:g}" if limits.minutes else ""
        line = f"Projected from {rows} rows to {max(rows, limits.rows)}: {amount} minutes{limit}."
        budgets = [pace["budget"] or math.inf for pace in rerun.paces]
        budget, ceiling = sum(budgets) or math.inf, limits.minutes or math.inf
        if budget <= ceiling and budget < low / 60 and math.isfinite(budget):
            room = 60 * budget - (rerun.seconds - spent)
            if factor * min(seconds) > room:
                self.problems.append(f"{line} Not even one model fits the budget of {budget:g}.")
                return
            count = max(1, math.floor(len(seconds) * room / (factor * sum(seconds))))
            line += f" The budget of {budget:g} would keep about {count} of {len(seconds)} models."
        elif low / 60 > ceiling:
            self.problems.append(f"{line} Predict with a budget below the limit, or with less.")
            return
        elif high / 60 > ceiling:
            line += " It may overrun: rehearse on a larger test set to narrow the range."
        self.findings.append(line)

    def judge_memory(self, commit: Outcome, rerun: Outcome, rows: int, limits: Limits) -> None:
        self.peak_gb = max(commit.peak_bytes, rerun.peak_bytes) / 1e9
        line = f"Peak memory: {self.peak_gb:.2f} GB of {limits.memory:g}."
        growth = (rerun.peak_bytes - commit.peak_bytes) / 1e9
        full = self.peak_gb + growth * ((limits.rows or rows) / rows - 1)
        # Less than this differs from one run to the next.
        if growth > 0.2 and full > limits.memory:
            line += f" The rerun held {growth:.1f} GB more than the commit run. If that grows with"
            line += f" the test set, it reaches {full:.0f} GB."
        self.findings.append(line)
