"""A user's own code and files: which of them ship, and which must never."""

import ast
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from kagglekit import parts, runs
from kagglekit.errors import InputError
from kagglekit.kaggle import manifest, submission

_SECRET = re.compile(
    rb"\b(KGAT_\w{20,}|hf_[A-Za-z0-9]{30,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|AKIA[0-9A-Z]{16}"
    rb"|sk-[\w-]{32,}|wandb_v1_\w{30,})|-----BEGIN [A-Z ]*PRIVATE KEY-----\s"
    rb"|(?i:key|token|secret|password)[\"'\]\\]*\s*[:=]\s*[\"'\\]*[0-9a-f]{32,40}\b"
    rb"|://[\w.-]+:[\w.%-]{8,}@"
)
_SECRET_FILE = re.compile(
    r"kaggle.*\.json|access_token.*|credentials.*|id_(rsa|e\w+)|.*\.env|\.netrc"
)
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z")
_SCANNED_BYTES = 2**24


def refuse_private(content: bytes, where: object) -> None:
    """Fail if text holds what looks like a credential, or this user's home folder."""
    home = Path.home()
    # /root is also home on Kaggle.
    local = len(home.parts) > 2 and re.search(
        re.escape(os.fsencode(home)) + rb"(?![\w.-])", content
    )
    for found, problem in (
        (_SECRET.search(content), "looks like a credential. Remove it: the notebook runs offline"),
        (local, "names a folder of this machine. Use kk.kaggle.input or kk.kaggle.file"),
    ):
        if found:
            line = content.count(b"\n", 0, found.start()) + 1
            raise InputError(f"{where}, line {line}, {problem}.")


def _check(name: str, path: Path) -> None:
    if _SECRET_FILE.fullmatch(path.name) and path.suffix != ".py":
        raise InputError(f"{path} looks like a credential, and those are never bundled.")
    if path.suffix.lower() in _ARCHIVES:
        raise InputError(f"Kaggle would unpack {path}. Unpack it yourself, or use --require.")
    if odd := re.search(r"[^\w./ +=-]", name, re.ASCII):
        raise InputError(f"Kaggle may refuse or change {odd[0]!r} in a name. Rename {path}.")
    try:
        with path.open("rb") as file:
            content = file.read(_SCANNED_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if b"\0" not in content[:8192]:
        refuse_private(content, path)


def _below(folder: Path, out: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        if Path(parent).resolve() == out.resolve():
            folders.clear()
            continue
        if submission.SAMPLE in names or "train.csv" in names or runs.RUN_RECORD in names:
            raise InputError(
                f"{parent} looks like a competition's data or a run folder, and training data is "
                "never bundled. Name each file that the notebook needs from it."
            )
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _imports(path: Path, package: list[str]) -> Iterator[list[str]]:
    """Every module that the file may import, as the parts of its name."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ([*base, alias.name] for alias in node.names)


def _code(part: str) -> dict[str, Path]:
    """The file that defines `part`, and those of the user's that it imports, by import path."""
    module, source = part.partition(":")[0].split("."), parts.source(part)
    home = source.parents[len(module) - (source.name != "__init__.py")]
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    roots = [
        root
        for root in dict.fromkeys(Path(each).resolve() for each in (str(home), *sys.path, "."))
        if not any(root.is_relative_to(Path(each).resolve()) for each in installed)
    ]
    found: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        names = waiting.pop()
        stems = ["/".join(names[:depth]) for depth in range(1, len(names) + 1)]
        for name in (f"{stem}{end}" for stem in stems for end in ("/__init__.py", ".py")):
            path = next((root / name for root in roots if (root / name).is_file()), None)
            if path and name not in found and names[0] != "kagglekit":
                found[name] = path
                waiting += _imports(path, name.split("/")[:-1])
    return found


def gather(own_parts: Sequence[str], given: Sequence[Path], out: Path) -> dict[str, Path]:
    """The files to ship by name: the code of `own_parts`, and each of `given` under its own."""
    pairs = [pair for part in own_parts for pair in _code(part).items()]
    for path in given:
        name = Path(os.path.normpath(path.absolute())).name
        if path.is_dir():
            inside = sorted(_below(path, out))
            pairs += [(f"{name}/{each.relative_to(path).as_posix()}", each) for each in inside]
        else:
            pairs.append((name, path))
    found: dict[str, Path] = {}
    for name, path in pairs:
        _check(name, path)
        if not (other := found.setdefault(manifest.stored(name), path)).samefile(path):
            raise InputError(f"{other} and {path} would both ship as {name}. Rename one.")
    return found
