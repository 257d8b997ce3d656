"""The command line: it parses, calls and prints."""

import atexit
import gc
import io
import json
import logging
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

import kagglekit as kk
from kagglekit import files, processes
from kagglekit.errors import InputError

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
app = typer.Typer(
    help="From raw Kaggle competition files to a submission that finishes in time.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Recipe = Annotated[str, typer.Argument(help=f"One of: {', '.join(kk.recipes.REGISTRY)}.")]
Run = Annotated[Path, typer.Argument(help="A finished run folder.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
Minutes = Annotated[
    float | None, typer.Option(metavar="MINUTES", help="Leave out work to finish in this time.")
]
Bundle = Annotated[Path, typer.Argument(help="A folder that `kagglekit bundle` wrote.")]


def _many(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text} May be repeated.")


TrainingData = Annotated[Path, typer.Option(help="The competition's folder, or your own data.")]
NewRun = Annotated[Path, typer.Option(help="The run folder to write or resume.")]
Toml = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
Folds = Annotated[list[str] | None, _many("K|all", "Train this fold.")]


def _folds(names: list[str] | None) -> list[int | str]:
    if odd := [name for name in names or [] if not name.isdecimal() and name != "all"]:
        raise InputError(f"--fold {odd[0]} is no fold. Write --fold 0 --fold 1, or --fold all.")
    return [int(name) if name.isdecimal() else name for name in names or []]


def _settings(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    from kagglekit.settings import parse

    values = parse(assignments or [])
    if taken := sorted(values.keys() & options.keys()):
        raise InputError(f"{taken[0]} is not a setting. Give it as --help shows, without --set.")
    return values | options


@app.command()
def demo(
    recipe: Recipe = "birdclef",
    out: Annotated[Path | None, typer.Option(help="By default, kagglekit-demo/RECIPE.")] = None,
) -> None:
    """Run the whole job on generated data."""
    print(json.dumps(kk.demo(recipe, out=out)))


@app.command()
def train(
    recipe: Recipe,
    data: TrainingData,
    out: NewRun,
    preset: Annotated[str, typer.Option(help="small, best or published.")] = "small",
    config: Toml = None,
    fold: Folds = None,
    assignments: Assignments = None,
) -> None:
    """Train every stage of a recipe. The same command resumes a stopped run."""
    named = {"recipe": recipe, "preset": preset, "config": config, "fold": _folds(fold)}
    print(json.dumps(kk.train(**_settings(assignments, data=data, out=out, **named)).metrics))


@app.command()
def distill(
    runs: Annotated[list[Path], typer.Argument(help="The teachers' run folders.")],
    data: TrainingData,
    out: NewRun,
    config: Toml = None,
    fold: Folds = None,
    assignments: Assignments = None,
) -> None:
    """Train one model on an ensemble's soft labels."""
    given = _settings(assignments, run=runs, data=data, out=out, config=config, fold=_folds(fold))
    print(json.dumps(kk.distill(**given).metrics))


@app.command()
def study(
    recipe: Annotated[str, typer.Argument(help="ship-noise or infrasound.")],
    data: TrainingData,
    out: Annotated[Path, typer.Option(help="The folder to write or resume.")],
    seeds: Annotated[int, typer.Option(help="How often each training is repeated.")] = 3,
    config: Toml = None,
    fold: Folds = None,
    assignments: Assignments = None,
) -> None:
    """Run the studies of a recipe's paper on your data."""
    named = {"recipe": recipe, "seeds": seeds, "config": config, "fold": _folds(fold)}
    print(kk.study(**_settings(assignments, data=data, out=out, **named)))


@app.command()
def predict(
    runs: Annotated[list[Path], typer.Argument(help="One run folder, or several to blend.")],
    data: Annotated[
        Path, typer.Option(help="The competition's folder, any recordings, or a table.")
    ],
    out: Annotated[Path, typer.Option(help="The file to write.")],
    backend: Annotated[
        str, typer.Option(help="openvino, int8 or torch; for text, transformers or vllm.")
    ] = "auto",
    budget: Minutes = None,
    assignments: Assignments = None,
) -> None:
    """Write a submission."""
    given = _settings(assignments, run=runs, data=data, out=out, backend=backend, budget=budget)
    print(f"Wrote {len(kk.predict(**given))} rows to {out}")


@app.command()
def export(
    run: Run,
    to: Annotated[str, typer.Option(help="openvino, onnx, int8, merged or awq.")],
    data: Annotated[Path | None, typer.Option(help="For int8: sound to calibrate on.")] = None,
    tolerance: Annotated[float | None, typer.Option(help="For int8: the AUC it may lose.")] = None,
) -> None:
    """Store converted models in the run folder."""
    print(*kk.export(run, to, data=data, tolerance=tolerance), sep="\n")


@app.command()
def score(recipe: Recipe, file: Path, solution: Path) -> None:
    """Print the competition's metric as JSON."""
    print(json.dumps(kk.score(recipe, file, solution)))


@app.command()
def report(run: Run) -> None:
    """Write RUN/report.html."""
    print(kk.report.write(run))


@app.command()
def bundle(
    owner: Annotated[str, typer.Option(help="Your Kaggle user name.")],
    out: Annotated[Path, typer.Option(help="The folder to write or replace.")],
    runs: Annotated[list[Path] | None, typer.Argument(help="Run folders, if any.")] = None,
    competition: Annotated[str | None, typer.Option(help="Its slug.")] = None,
    name: Annotated[str | None, typer.Option(help="The notebook's slug on Kaggle.")] = None,
    notebook: Annotated[Path | None, typer.Option(help="Your own .ipynb or .py.")] = None,
    require: Annotated[
        list[str] | None, _many("SPEC", "A package, its path, or a requirements.txt.")
    ] = None,
    isolate: Annotated[
        list[str] | None, _many("SPEC", "A package in an environment of its own.")
    ] = None,
    file: Annotated[list[Path] | None, _many("PATH", "A file or folder to ship.")] = None,
    attach: Annotated[list[str] | None, _many("OWNER/SLUG", "A Kaggle dataset or model.")] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Ask for two T4s.")] = False,
    image: Annotated[Path | None, typer.Option(help="`pip freeze` of Kaggle's image.")] = None,
    python: Annotated[list[str] | None, _many("3.N", "The image's Python.")] = None,
    budget: Minutes = None,
    assignments: Assignments = None,
) -> None:
    """Write Kaggle datasets and a notebook, ready to rehearse and upload."""
    lists = {"run": runs, "require": require, "isolate": isolate, "files": file}
    lists |= {"attach": attach, "python": python}
    given = _settings(
        assignments,
        owner=owner,
        out=out,
        competition=competition,
        name=name,
        notebook=notebook,
        gpu=gpu,
        image=image,
        budget=budget,
        **{key: value or [] for key, value in lists.items()},
    )
    print(kk.bundle(**given))


@app.command()
def rehearse(
    folder: Bundle,
    data: Annotated[Path | None, typer.Option(help="The competition's folder.")] = None,
    input: Annotated[
        list[str] | None, _many("OWNER/SLUG=DIR", "A local copy of what is attached.")
    ] = None,
    python: Annotated[str | None, typer.Option(help="Another interpreter to run on.")] = None,
    layout: Annotated[str, typer.Option(help="Of /kaggle/input: flat, nested or both.")] = "both",
    minutes: Annotated[float | None, typer.Option(help="The time limit.")] = None,
    rows: Annotated[int | None, typer.Option(help="Rows in the hidden test set.")] = None,
    memory: Annotated[float, typer.Option(help="The memory limit, in GB.")] = 30,
) -> None:
    """Run a bundle as Kaggle would, offline, and check its submission."""
    pairs = [each.partition("=") for each in input or []]
    if not all(path for _, _, path in pairs):
        raise InputError("Write --input OWNER/SLUG=DIR.")
    inputs = {name: path for name, _, path in pairs}
    limits: dict[str, Any] = {"minutes": minutes, "rows": rows, "memory": memory}
    print(kk.rehearse(folder, data, inputs=inputs, python=python, layout=layout, **limits))


@app.command()
def push(
    folder: Bundle,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Upload unchanged datasets too.")] = False,
) -> None:
    """Upload a bundle's datasets to Kaggle, then its notebook."""
    print(*kk.push(folder, dry_run=dry_run, force=force), sep="\n")


def _skip_final_collection() -> None:
    # Triton, which torch.export imports, would list its uncollected objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    # Libraries make a million lasting objects, and searching them for garbage, as they load and
    # again at exit, would slow every short command.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_final_collection)
    log = logging.getLogger("kagglekit")
    log.addHandler(logging.StreamHandler())
    # Of several processes, the first speaks for all.
    log.setLevel(logging.ERROR if processes.rank() else logging.INFO)
    try:
        with files.writing(), redirect_stdout(io.StringIO()) if processes.rank() else nullcontext():
            app(prog_name="kagglekit")
    except (InputError, PermissionError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
