"""The one error that a user can cure, and the wording that its messages share."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

_LISTED = 50


class InputError(ValueError):
    """A bad file, setting or argument. The message names the cause and the cure."""


def unknown(what: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a name that is not one of `valid`, suggesting the nearest that is."""
    names = list(valid)
    # Such as lr for learning_rate.
    nearest = [each for each in names if [word[:1] for word in each.split("_")] == list(str(name))]
    nearest = nearest or get_close_matches(str(name), names, n=1, cutoff=0)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    choices = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 12 else ""
    return InputError(f"Unknown {what} {name!r}.{hint}{choices}")


def some(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """The first few items, and a count of the rest."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - limit} more"] if len(names) > limit else []
    return separator.join(names[:limit] + rest)


def refuse_recordings(problems: Sequence[object], what: str = "recording") -> None:
    """One error that lists all of `problems`, if there are any. A long list goes to a file."""
    if not problems:
        return
    listed = "\n  ".join(map(str, problems))
    if len(problems) > _LISTED:
        with suppress(OSError):
            path = Path(tempfile.mkdtemp(prefix="kagglekit-"), "unusable.txt")
            text = "".join(f"{problem}\n" for problem in problems)
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
            listed = some(problems, 10, "\n  ") + f". The whole list is in {path}"
    plural = "s" * (len(problems) > 1)
    raise InputError(f"{len(problems)} {what}{plural} cannot be used:\n  {listed}")
