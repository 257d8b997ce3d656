"""Run folders that earlier releases wrote. stored_runs/make.py made them."""

import re
import shutil

import pandas as pd
import pytest
import timm
from support import ROOT, contents

import kagglekit as kk
from kagglekit.recipes import birdclef, ship_noise
from kagglekit.recipes.birdclef.model import Detector
from kagglekit.recipes.ship_noise.model import network

STORED = [
    pytest.param(ROOT / f"tests/stored_runs/format-{version}/{recipe}", id=f"{version}-{recipe}")
    for version in range(1, kk.runs.FORMAT + 1)
    for recipe in kk.recipes.REGISTRY
]


@pytest.mark.parametrize("folder", STORED)
def test_a_stored_run_predicts_as_it_did(folder, tmp_path, monkeypatch):
    assert folder.is_dir(), "Write it with tests/stored_runs/make.py."
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    expected, run = pd.read_csv("expected.csv"), kk.runs.load("run")
    kk.predict(run, "input").to_csv("found.csv", index=False)
    found = pd.read_csv("found.csv")
    if run.recipe == "map-llm":
        # Labels that a question never had are tied, so the later places are left to the numbers.
        for table in (found, expected):
            table.iloc[:, 1] = table.iloc[:, 1].str.split().str[0]
        probs = kk.recipes.get(run.recipe).score_test(run, "input").probs
        stored = pd.read_csv("probs.csv", index_col=0)
        assert list(probs.columns) == list(stored.columns)
        assert probs.to_numpy() == pytest.approx(stored.to_numpy(), abs=1e-3)
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)
    assert "<img" in kk.report.write(run).read_text()


@pytest.mark.parametrize("folder", STORED)
def test_a_stored_run_names_no_machine(folder):
    naming = re.compile(rb"(?<!\w)/(home|root|tmp|work|Users)/").search
    assert [name for name, data in contents(folder / "run").items() if naming(data)] == []


def test_timms_weights_keep_their_names_in_a_run():
    """The stored runs have backbones of their own, to be small."""
    name = "test_efficientnet"
    bird, ship = birdclef.preset(backbone=name), ship_noise.preset(backbone=name)
    for prefix, model in {
        "backbone.net.": Detector(bird, bird.members[0], 2, pretrained=False),
        "encoder.backbone.net.": network(ship, ship.members[0], 2, False),
    }.items():
        stored = [key.removeprefix(prefix) for key in model.state_dict() if prefix in key]
        assert stored == list(timm.create_model(name, num_classes=0).state_dict())
