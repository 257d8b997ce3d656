"""Read a notebook or its jupytext twin, and make it fit to upload."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from pprint import pformat
from typing import Any

import jupytext
import nbformat
from nbformat import NotebookNode, v4

from kagglekit import files
from kagglekit.errors import InputError

SETTINGS_TAG, INSTALL_TAG = "settings", "kagglekit-install"
_FORMATS = {".ipynb": "ipynb", ".py": "py"}
_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
# jupytext comments out `    found = !ls` on the way to text, and leaves it so on the way back.
_LOST_MAGIC = re.compile(r"^[ \t]+# (\w+(, *\w+)* *= *[!%]|[!%]{1,2}[a-zA-Z./]).*", re.MULTILINE)


def _parse(path: Path) -> NotebookNode:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path} is not a notebook. Name an .ipynb file, or a .py file.")
    text = files.read_text(path)
    try:
        return jupytext.reads(text, _FORMATS[path.suffix.lower()])
    except Exception as error:  # JSON, YAML and nbformat each have their own.
        raise InputError(f"{path} is not a valid notebook: {str(error)[:200]}") from None


def _code(notebook: NotebookNode) -> list[str]:
    cells = (cell.source.strip() for cell in notebook.cells if cell.cell_type == "code")
    return list(filter(None, cells))


def read(path: Path) -> NotebookNode:
    """The notebook in `path`, unless jupytext has lost a line or its pair has drifted."""
    notebook = _parse(path)
    is_text = path.suffix.lower() == ".py"
    twin = path.with_suffix(".ipynb" if is_text else ".py")
    paired = notebook.metadata.get("jupytext", {}).get("formats") and twin.is_file()
    # A line that was a comment all along has two marks in the text.
    lines = set(files.read_text(path).splitlines()) if is_text else set()
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type != "code":
            continue
        if lost := [found[0] for found in _LOST_MAGIC.finditer(cell.source) if found[0] in lines]:
            raise InputError(
                f"{path}, cell {number}: jupytext leaves {lost[0].strip()!r} commented out. "
                "Do not indent a line with ! or %: call subprocess or get_ipython() there."
            )
    if paired and _code(_parse(twin)) != _code(notebook):
        raise InputError(f"{path} and {twin} differ. Run `jupytext --sync` on the one you edited.")
    return notebook


def from_cells(*sources: str) -> NotebookNode:
    return v4.new_notebook(cells=[v4.new_code_cell(source) for source in sources])


def _literal(name: str, value: Any) -> str:
    """The repr of anything else would be run as code, such as PosixPath('a') or inf."""
    text = pformat(value, width=200, sort_dicts=False)
    with suppress(ValueError, SyntaxError):
        if ast.literal_eval(text) == value:
            return text
    raise InputError(f"A notebook cannot hold {name} = {text}. Use plain text, numbers and lists.")


def assign(source: str, values: Mapping[str, Any]) -> tuple[str, set[str]]:
    """`source` with new values in its assignments to these names, and the names that it had."""
    lines, found = source.encode().splitlines(keepends=True), set()
    for node in reversed(ast.parse(source).body):
        if not isinstance(node, ast.Assign | ast.AnnAssign) or not (value := node.value):
            continue
        name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        if name in values:
            first, last = value.lineno - 1, (value.end_lineno or 0) - 1
            text = _literal(name, values[name]).encode()
            before, after = lines[first][: value.col_offset], lines[last][value.end_col_offset :]
            lines[first : last + 1] = [before + text + after]
            found.add(name)
    return b"".join(lines).decode(), found


def _tagged(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def change_settings(notebook: NotebookNode, values: Mapping[str, Any]) -> set[str]:
    """Rewrite the cell tagged `settings`. Returns the names that it has."""
    found: set[str] = set()
    for cell in notebook.cells:
        if _tagged(cell, SETTINGS_TAG):
            try:
                cell.source, names = assign(cell.source, values)
            except SyntaxError:
                raise InputError("Move the ! and % lines out of the settings cell.") from None
            found |= names
    return found


def cleaned(notebook: NotebookNode) -> NotebookNode:
    """Only the cells' text. Outputs and metadata hold local paths, data and sometimes keys."""
    makers = {"code": v4.new_code_cell, "markdown": v4.new_markdown_cell, "raw": v4.new_raw_cell}
    cells = []
    for number, cell in enumerate(c for c in notebook.cells if not _tagged(c, INSTALL_TAG)):
        cells.append(makers[cell.cell_type](cell.source, id=f"cell-{number}"))
        if _tagged(cell, SETTINGS_TAG):
            cells[-1].metadata.tags = [SETTINGS_TAG]
        if cell.get("attachments"):
            cells[-1].attachments = cell.attachments
    return v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})


def as_text(notebook: NotebookNode) -> str:
    """The percent format, without the header that names jupytext's version."""
    bare = v4.new_notebook(cells=notebook.cells)
    bare.metadata.jupytext = {"notebook_metadata_filter": "-all"}
    return str(jupytext.writes(bare, "py:percent"))


def write(notebook: NotebookNode, datasets: Mapping[str, tuple[str, str]], path: Path) -> None:
    """Write it behind a first cell that accepts only `datasets`: by role, an id and a hash."""
    template = files.read_text(Path(__file__).with_name("first_cell.py")).strip()
    first = v4.new_code_cell(assign(template, {"DATASETS": dict(datasets)})[0], id="install")
    first.metadata.tags = [INSTALL_TAG]
    whole = v4.new_notebook(cells=[first, *notebook.cells], metadata=notebook.metadata)
    files.write_text(path, nbformat.writes(whole) + "\n")
