"""Write the datasets and the notebook that a submission needs, ready to upload."""

import logging
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from kagglekit import files
from kagglekit.errors import InputError
from kagglekit.inference.budget import Budget
from kagglekit.kaggle import bundled, image, library, manifest, notebook, own_files, wheels
from kagglekit.kaggle.contest import Contest, Shipment

log = logging.getLogger(__name__)
# For what a notebook cannot see: the machine's start, and the saving of its output.
_SPARE_MINUTES = 5
_TOP_LEVEL_FILES = 50
# These pin a torch of their own.
_ALWAYS_ISOLATED = ("vllm",)
_SLUG = r"[A-Za-z0-9][\w.-]*"
_ANY_RECIPE = """import kagglekit as kk

kk.predict(
    kk.kaggle.runs(),
    kk.kaggle.input(DATA),
    out="submission.csv",
    budget=kk.kaggle.budget(BUDGET),
    **SETTINGS,
)"""


@dataclass(frozen=True)
class Order:
    """What to bundle. `kagglekit.bundle` describes the fields."""

    owner: str
    name: str | None
    recipe: str | None
    contest: Contest
    shipments: Sequence[Shipment]
    notebook: Path | None
    require: Sequence[str]
    isolate: Sequence[str]
    files: Sequence[Path]
    attach: Sequence[str]
    image: Path | None
    pythons: Sequence[str]
    budget: float | None
    settings: Mapping[str, Any]

    @property
    def data(self) -> str | None:
        """The input that is predicted on."""
        return self.contest.slug or next(iter(self.attach), None)

    @property
    def attached(self) -> list[str]:
        needed = (each for shipment in self.shipments for each in shipment.attach)
        return list(dict.fromkeys([*self.attach, *needed]))


def write(order: Order, out: Path) -> bundled.Bundle:
    """An earlier bundle in `out` is replaced only once the new one is whole."""
    name = _checked_name(order)
    bundled.refuse_to_lose(out)
    cells = _notebook(order)
    own = [part for shipment in order.shipments for part in shipment.parts]
    shipped = {f"files/{k}": v for k, v in own_files.gather(own, order.files, out).items()}
    runs = [f"runs/{n}-{_slugify(each.name)}" for n, each in enumerate(order.shipments, 1)]
    for run, shipment in zip(runs, order.shipments, strict=True):
        shipped |= {f"{run}/{place}": path for place, path in shipment.files.items()}
        shipped |= {f"files/{place}": path for place, path in shipment.shared.items()}
    images = {p: image.read(order.image or library.default_image(), p) for p in order.pythons}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=files.PARTIAL, dir=out.parent) as scratch:
        new = Path(scratch, "new").absolute()
        lists = _wheels(order, images, new / "wheels", new.with_name("work"))
        # Every bundle that needs nothing more shares one dataset of wheels.
        usual = not (order.image or _lines(order) or lists["separate"])
        usual = usual and tuple(order.pythons) == image.PYTHONS
        datasets = {
            "library": _dataset(new / "library", order.owner, name, _library(new / "library")),
            "wheels": _dataset(new / "wheels", order.owner, "kagglekit" if usual else name, lists),
        }
        for place, path in shipped.items():
            (new / "models" / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, new / "models" / place)
        if shipped:
            datasets["models"] = _dataset(new / "models", order.owner, name, {"runs": runs})
        notebook.write(cells, datasets, new / "notebook" / f"{name}.ipynb")
        files.write_json(new / "notebook" / bundled.KERNEL_METADATA, _kernel(order, name, datasets))
        record = {
            "kagglekit": 1,
            "recipe": order.recipe,
            "data": order.data,
            "minutes": order.contest.minutes,
            "rows": order.contest.rows,
            "own_notebook": order.notebook is not None,
            "submits": bool(order.notebook or order.shipments),
            "datasets": datasets,
            "notebook": {p.name: files.digest_file(p) for p in sorted(new.glob("notebook/*"))},
            "image": sorted({package for each in images.values() for package in each}),
        }
        files.write_json(new / bundled.RECORD, record)
        out.mkdir(exist_ok=True)
        for entry in (bundled.RECORD, *bundled.FOLDERS):
            if (out / entry).exists():
                shutil.move(out / entry, Path(scratch, entry))
            if (new / entry).exists():
                shutil.move(new / entry, out / entry)
    return bundled.Bundle(out, record)


def _slugify(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def _checked_name(order: Order) -> str:
    """The notebook's slug, which is also its title and begins its datasets' slugs."""
    subject = order.notebook.stem if order.notebook else order.recipe or "starter"
    name = order.name or _slugify(f"kagglekit-{subject}"[:43])
    if name != _slugify(name) or not 5 <= len(name) <= 43 or name == "kagglekit":
        raise InputError(f"--name {name!r} must be 5 to 43 small letters, digits and hyphens.")
    checks = [("--owner", order.owner, _SLUG, "your Kaggle user name")]
    checks += [("--python", each, r"3\.1\d", "a version such as 3.13") for each in order.pythons]
    if order.contest.slug is not None:
        checks.append(("--competition", order.contest.slug, _SLUG, "the slug in its address"))
    reference = rf"{_SLUG}/{_SLUG}(/{_SLUG}/{_SLUG}/\d+)?"
    forms = "OWNER/DATASET or OWNER/MODEL/FRAMEWORK/VARIATION/VERSION"
    checks += [("--attach", each, reference, forms) for each in order.attached]
    for option, value, pattern, meaning in checks:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise InputError(f"{option} {value!r} must be {meaning}.")
    return name


def _notebook(order: Order) -> NotebookNode:
    values: dict[str, Any] = {"RUNS": [], "DATA": order.data}
    asked = {"BUDGET": Budget(order.budget).minutes, "SETTINGS": dict(order.settings)}
    asked = {key: value for key, value in asked.items() if value}
    template = library.data("notebooks") / f"{order.recipe}-submit.py"
    if order.notebook:
        cells = notebook.read(order.notebook)
    elif not order.shipments:
        cells = notebook.from_cells("import kagglekit as kk\n\nkk.__version__")
    elif not order.data:
        raise InputError("Name the data to predict on, with --competition or --attach.")
    else:
        limit = order.contest.minutes
        values["BUDGET"] = limit and limit - _SPARE_MINUTES
        if template.exists():
            cells = notebook.read(template)
        else:
            cells = notebook.from_cells("DATA = None\nBUDGET = None\nSETTINGS = {}", _ANY_RECIPE)
            cells.cells[0].metadata.tags = [notebook.SETTINGS_TAG]
    if ignored := asked.keys() - notebook.change_settings(cells, values | asked):
        raise InputError(
            f"The notebook has no cell tagged `settings` that sets {min(ignored)}, so --budget or "
            "--set would do nothing. Leave the option out."
        )
    return _private(cells, order.notebook or template)


def _private(cells: NotebookNode, source: Path) -> NotebookNode:
    cells = notebook.cleaned(cells)
    for number, cell in enumerate(cells.cells, 1):
        own_files.refuse_private(cell.source.encode(), f"{source}, cell {number}")
    return cells


def _library(folder: Path) -> dict[str, Any]:
    # These let the bundled library bundle in its turn, as it does on Colab.
    templates = {}
    for path in sorted(library.data("notebooks").glob("*-submit.py")):
        cells = notebook.read(path)
        notebook.change_settings(cells, {"DATA": None, "RUNS": []})
        templates[path.name] = notebook.as_text(_private(cells, path))
    folder.mkdir(parents=True)
    return {"install": {"any": [library.pack(folder, templates).name]}}


def _project(requirement: str) -> str:
    """The package's name, in a requirement or in the path of its wheel or folder."""
    is_path = wheels.line(requirement).startswith(("file:", "-r"))
    text = re.split(r"-\d", Path(requirement).resolve().name)[0] if is_path else requirement
    return _slugify(re.split(r"[^\w.-]", text.strip())[0].removesuffix(".txt"))


def _requirements(order: Order) -> list[str]:
    return [*order.require, *(r for shipment in order.shipments for r in shipment.requirements)]


def _lines(order: Order) -> list[str]:
    return [wheels.line(r) for r in _requirements(order) if _project(r) not in _ALWAYS_ISOLATED]


def _wheels(
    order: Order, images: Mapping[str, image.Packages], folder: Path, work: Path
) -> dict[str, Any]:
    """Fill `folder`. Returns, by Python, the wheels for the image and for each environment."""
    isolated: dict[str, list[str]] = {}
    for requirement in (
        *order.isolate,
        *(r for shipment in order.shipments for r in shipment.isolated),
        *(r for r in _requirements(order) if _project(r) in _ALWAYS_ISOLATED),
    ):
        isolated.setdefault(_project(requirement), []).append(wheels.line(requirement))
    found = {
        p: wheels.collect([*library.requirements(p), *_lines(order)], p, present, work / p)
        for p, present in images.items()
    }
    if not order.image:  # A user's own list is exact. The built-in one goes out of date.
        for python, present in images.items():
            requirements = library.requirements(python)
            found[python] += wheels.collect_spares(
                requirements, python, present, work / f"spares-{python}"
            )
    folder.mkdir(parents=True)
    count = len({wheel.name for each in found.values() for wheel in each})
    # Beside the manifest and the folder of the environments' wheels, if they fit there.
    prefix = "" if count + 2 <= _TOP_LEVEL_FILES else "image/"
    return {
        "install": {p: wheels.store(each, folder, prefix) for p, each in found.items()},
        "separate": {
            name: {
                p: wheels.store(wheels.collect(lines, p, {}, work / f"{name}-{p}"), folder, "own/")
                for p in images
            }
            for name, lines in isolated.items()
        },
    }


def _dataset(folder: Path, owner: str, name: str, notes: Mapping[str, Any]) -> tuple[str, str]:
    metadata = files.read_json(library.data("datasets") / folder.name / manifest.METADATA)
    metadata["title"] = metadata["title"].replace("NAME", name)
    metadata["id"] = metadata["id"].replace("NAME", name).replace("OWNER", owner, 1)
    files.write_json(folder / manifest.METADATA, metadata)
    return metadata["id"], manifest.write(folder, **notes)


def _kernel(order: Order, name: str, datasets: Mapping[str, tuple[str, str]]) -> dict[str, Any]:
    attached = [each for each in order.attached if each.count("/") == 1]
    return {
        "id": f"{order.owner}/{name}",
        "title": name,
        "code_file": f"{name}.ipynb",
        "language": "python",
        "kernel_type": "notebook",
        "is_private": True,
        "enable_internet": False,
        "enable_gpu": order.contest.gpu,
        **({"machine_shape": "NvidiaTeslaT4"} if order.contest.gpu else {}),
        "dataset_sources": [*(dataset for dataset, _ in datasets.values()), *attached],
        "competition_sources": [order.contest.slug] if order.contest.slug else [],
        "model_sources": [each for each in order.attached if each not in attached],
    }
