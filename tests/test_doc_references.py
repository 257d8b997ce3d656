"""What the docs name exists, and what is public is in the docs."""

import re
import tomllib
from importlib import import_module

import pytest
import typer
from doc_pages import PAGES, anchors, headings, prose
from support import ROOT

import kagglekit as kk
from kagglekit import cli, limits

COMMANDS = typer.main.get_command(cli.app).commands
every_page = pytest.mark.parametrize("path", PAGES.values(), ids=PAGES)
# Beside the recipe's own page and training.md.
MORE_PAGES = {
    "birdclef": ["prediction"],
    "map-llm": ["map-llm-serving"],
    "ship-noise": ["clips"],
    "infrasound": ["clips"],
}


def text(*pages):
    return "".join(PAGES[page].read_text() for page in pages)


def options(command):
    return {name for each in COMMANDS[command].params for name in each.opts if name[0] == "-"}


@every_page
def test_links_and_anchors_resolve(path):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(path)):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@every_page
def test_targets_extras_and_options_exist(path):
    page = path.read_text()
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([\w-]+)(?= *(?:`|#|$|\w+=))", page, re.M)) <= set(targets)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r"\.\[(\w+)\]", page)) <= extras["optional-dependencies"].keys()
    for command, rest in re.findall(r"`kagglekit (\w+)([^`]*)`", prose(path)):
        assert set(re.findall(r"--[\w-]+", rest)) <= options(command)


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\| \[.*\]\(docs/(.*)\.md\)", text("README"))) == PAGES.keys() - {
        "README"
    }


def test_every_option_is_documented():
    named = set(re.findall(r"--[\w-]+", text(*PAGES.keys() - {"benchmarks"})))
    assert {option for command in COMMANDS for option in options(command)} <= named


def test_the_stated_limits_are_the_real_ones():
    stated = re.findall(r"\d+(?:,\d{3})+", text("inputs"))
    real = [value for name, value in vars(limits).items() if name.isupper() and name != "SETTINGS"]
    assert sorted(stated) == sorted(f"{value:,}" for value in real)


def test_every_helper_is_documented():
    names = set()
    for name in set(kk.__all__) - {"recipes", "report", "runs"}:  # Those three are mostly internal.
        if callable(module := getattr(kk, name)):
            names.add(f"kk.{name}")
            continue
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        names |= {f"{name}.{each}" for each in getattr(module, "__all__", own) if each[0] != "_"}
    assert names - set(re.findall(r"`(\w+\.\w+)[`(]", text("helpers"))) == set()


@pytest.mark.parametrize("recipe", kk.recipes.REGISTRY)
def test_a_recipes_page_has_its_method_departures_and_evidence(recipe):
    wanted = {"Method", "Where it departs from its source", "What has been verified"}
    assert wanted <= set(headings(PAGES[recipe]))


@pytest.mark.parametrize("recipe", kk.recipes.REGISTRY)
def test_every_setting_is_documented(recipe):
    config, module = kk.recipes.get(recipe).preset(), kk.recipes.REGISTRY[recipe] + ".config"
    more = [getattr(import_module(module), name, None) for name in ("Prediction", "Serving")]
    kinds = [type(config), type(config.members[0]), *filter(None, more)]
    pages = text(recipe, "training", *MORE_PAGES.get(recipe, []))
    assert [key for kind in kinds for key in kind.model_fields if f"`{key}`" not in pages] == []
