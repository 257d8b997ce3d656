import json
import shutil
from collections import Counter
from functools import partial, partialmethod
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from support import SHIPS, contents

import kagglekit as kk
from kagglekit import tensors
from kagglekit.clips import split, train
from kagglekit.clips.examples import prepare
from kagglekit.clips.lesson import Lesson
from kagglekit.inference.stored import StoredNetwork
from kagglekit.recipes import ship_noise
from kagglekit.recipes.ship_noise import demo, model, objective
from kagglekit.recipes.ship_noise.recipe import KIND
from kagglekit.training import loop


def fit(data, out, **changes):
    return kk.train("ship-noise", data, out=out, **{"preset": "published"} | SHIPS | changes)


def weights(folder, fold=0):
    return tensors.load(Path(folder, f"models/model/fold-{fold}/weights.safetensors"))


@pytest.mark.parametrize(
    ("backbone", "head_width", "millions"),
    [
        ("resnet18", 512, 11.44),
        ("crnn", 0, 0.39),
        ("vgg", 0, 14.72),
        ("cnn-transformer", 0, 5.74),
        ("ecapa-tdnn", 0, 6.23),
    ],
)
def test_encoders_have_the_papers_sizes(backbone, head_width, millions):
    config = ship_noise.preset("published", backbone=backbone, head_width=head_width)
    network = model.network(config, config.members[0], 5, False)
    assert round(sum(p.numel() for p in network.parameters()) / 1e6, 2) == millions
    network(torch.randn(2, 1, 95, 33)).sum().backward()
    assert all(p.grad is not None for p in network.parameters())


@pytest.mark.parametrize(("layers", "first_trained"), [(0, "conv1"), (2, "layer3"), (4, None)])
def test_freezing_counts_resnets_stages(layers, first_trained):
    config = ship_noise.preset("published")
    encoder = model.Encoder(config, config.members[0], False)
    encoder.freeze(layers)
    trained = [name.split(".")[2] for name, p in encoder.named_parameters() if p.requires_grad]
    assert next(iter(trained), None) == first_trained


def test_the_contrastive_loss_equals_its_definition():
    z, terms = torch.randn(6, 4), []
    for i in range(6):
        scores = torch.stack([F.cosine_similarity(z[i], z[k], 0) / 0.2 for k in range(6)]).exp()
        terms.append(-(scores[(i + 3) % 6] / (scores.sum() - scores[i])).log())
    torch.testing.assert_close(
        objective.contrastive_loss(z, 0.2), sum(terms) / 6, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("kind", ["progressive", "fixed", "same_class"])
def test_distillation_has_the_right_teacher_and_weight(ships, kind):
    config = ship_noise.preset(**SHIPS, distillation=kind, distillation_temperature=2)
    plan = Lesson(
        prepare(KIND, ship_noise.load(ships), config), np.arange(3), np.arange(3), 0, False
    )
    task = objective.SelfDistilled(None, None, config, plan)
    before, now = torch.randn(2, 3, 5)
    labels, places = torch.tensor([0, 0, 1]), torch.arange(3)
    first = task.penalty(before[:2], labels[:2], places[:2], 0.1)
    assert (first == 0) == (kind != "same_class")
    teacher = (now[[1, 0]] if kind == "same_class" else before[:2]).div(2).softmax(1)
    divergence = (teacher * (teacher.log() - now[:2].div(2).log_softmax(1))).sum() / 3
    weight = 0.8 * (0.25 if kind == "progressive" else 1)
    torch.testing.assert_close(task.penalty(now, labels, places, 0.25), weight * 4 * divergence)


def test_fine_tuning_starts_from_its_folds_encoder_and_keeps_frozen_layers(ship_run):
    for fold in (0, 1):
        before, after = (weights(p, fold) for p in (ship_run.stage_folder("simclr"), ship_run))
        same = {k for k in before.keys() & after.keys() if torch.equal(before[k], after[k])}
        assert same == {
            k for k in before if k.startswith(("encoder.backbone.0", "encoder.backbone.1"))
        }


def test_no_stage_learns_from_a_held_out_vessel(ships, tmp_path, monkeypatch):
    """Some unlabelled recordings are of labelled vessels, and the student wants them all."""
    data = shutil.copytree(ships, tmp_path / "data")
    table = pd.read_csv(data / "labels.csv", dtype=str)
    table.loc[::4, "label"] = None
    table.to_csv(data / "labels.csv", index=False)
    used, batch = {}, Lesson.batch

    def watched(self, step):
        names = self.examples.recordings["group"][self.examples.clips["file"][self.rows]]
        used[self.seed] = set(names), len(self.rows)
        return batch(self, step)

    monkeypatch.setattr(Lesson, "batch", watched)
    run = fit(data, tmp_path / "run", fold=0, stages=["simclr", "one", "two"], pseudo_keep=1)
    folds = pd.read_csv(run.path / "folds.csv", dtype=str)
    (encoder, most), (teacher, fewer), (student, again) = used.values()
    assert teacher < encoder == student == set(folds["group"][folds["fold"] != "0"])
    assert student.isdisjoint(folds["group"][folds["fold"] == "0"]) and fewer < most == again


def test_hidden_labels_do_not_reach_the_student(ships, tmp_path, monkeypatch):
    """With label_fraction, the labels that were not drawn could be anything."""
    settings = {"fold": 0, "stages": ["teacher", "student"], "label_fraction": 0.3}
    expected, sides = weights(fit(ships, tmp_path / "one", **settings)), train.lesson.sides

    def scrambled(examples, fold):
        labelled, others = sides(examples, fold)
        examples.__dict__["labels"] = examples.labels.copy()
        examples.labels[others] = np.where(examples.labels[others] < 0, -1, 0)
        return labelled, others

    monkeypatch.setattr(train.lesson, "sides", scrambled)
    torch.testing.assert_close(weights(fit(ships, tmp_path / "two", **settings)), expected)


@pytest.mark.parametrize("stop", [4, 15], ids=["simclr", "classifier"])
def test_a_resumed_run_repeats_an_unbroken_one(ships, ship_run, tmp_path, monkeypatch, stop):
    step, calls = loop._step, iter(range(1000))

    def failing(*arguments):
        if next(calls) == stop:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(train, "CHECKPOINT_SPACING", 0)
    monkeypatch.setattr(loop, "_step", failing)
    with pytest.raises(KeyboardInterrupt):
        fit(ships, tmp_path, test_snr_db=0)
    assert list(tmp_path.rglob("checkpoint.*"))
    fit(ships, tmp_path, test_snr_db=0)
    assert contents(tmp_path) == contents(ship_run.path)
    with pytest.raises(kk.InputError, match="epochs was 2 and is now 3"):
        fit(ships, tmp_path, test_snr_db=0, epochs=3)


def test_an_encoder_transfers_to_other_ships_and_classes(ships, ship_run, tmp_path):
    demo.generate(other := tmp_path / "other", vessels=2, unlabelled=0, test=0, seconds=1, seed=1)
    table = pd.read_csv(other / "labels.csv")
    table[table["label"] != "tug"].to_csv(other / "labels.csv", index=False)
    run = fit(other, tmp_path / "run", stages="classifier", start_from=ship_run.path, fold=0)
    key = "encoder.backbone.0.0.weight"
    assert len(run.classes) == 4 and torch.equal(weights(run)[key], weights(ship_run)[key])
    assert str(ship_run.path).encode() not in b"".join(contents(run.path).values())
    # What a model's own start had seen is remembered too.
    with pytest.raises(kk.InputError, match="has learnt from"):
        ship_noise.fit(
            ship_noise.load(ships),
            ship_noise.preset(**SHIPS, fold=1),
            out=tmp_path / "back",
            start=run,
        )


def test_a_start_that_knows_held_out_vessels_is_refused(ships, ship_run, tmp_path):
    with pytest.raises(kk.InputError, match="has learnt from a recording or a vessel that fold 0"):
        fit(ships, tmp_path / "run", start_from=ship_run.path, seed=1)
    with pytest.raises(kk.InputError, match="has no vgg, only crnn"):
        fit(ships, tmp_path / "run", start_from=ship_run.path, backbone="vgg")
    assert not (tmp_path / "run").exists()


def test_the_stages_by_hand_are_kk_train(ships, ship_run, tmp_path):
    data, config = ship_noise.load(ships), ship_noise.preset("published", **SHIPS, test_snr_db=0)
    encoder = ship_noise.pretrain(data, config, out=tmp_path / "encoder")
    run = ship_noise.fit(data, config, start=encoder, out=tmp_path / "run")
    assert contents(run.path / "models") == contents(ship_run.path / "models")
    with pytest.raises(kk.InputError, match="saw no labels"):
        kk.predict(encoder, ships)
    with pytest.raises(kk.InputError, match="stages"):
        ship_noise.fit_stages(data, config, out=run.path)


def test_folds_from_two_machines_combine(ships, ship_run, tmp_path):
    halves = [fit(ships, tmp_path / str(k), fold=k) for k in (0, 1)]
    table, scores = ship_noise.combine_folds(halves)
    assert len(table) == 40 and scores.items() <= ship_run.metrics.items()
    pd.testing.assert_frame_equal(
        *(kk.predict(r, ships, backend="torch") for r in (halves, ship_run))
    )


def test_own_parts_and_an_untrained_run(ships, tmp_path):
    own = {"backbone": "own_parts:OneChannel", "loss": "own_parts:soft_loss", "mix_chance": 0.5}
    run = fit(ships, tmp_path / "own", fold=0, **own)
    assert run.record["code"].keys() == {own["backbone"], own["loss"]}
    blank = fit(ships, tmp_path / "blank", epochs=0)
    assert blank.metrics["accuracy"] is None and not (blank.path / "stages").exists()
    assert kk.predict([run, blank], ships / "test", backend="torch")["tug"].nunique() > 1


def count(*arguments, calls, function):
    calls[function.__name__] += 1
    return function(*arguments)


def test_a_study_gives_every_table_and_trains_nothing_twice(ships, command, tmp_path, monkeypatch):
    quick = SHIPS | {"epochs": 1, "fractions": [1, 0.3], "studies": ["labels", "noise"]}
    calls = Counter()
    for owner, name in ((split, "assign"), (StoredNetwork, "load_into")):
        counted = partialmethod if isinstance(owner, type) else partial
        monkeypatch.setattr(owner, name, counted(count, calls=calls, function=getattr(owner, name)))
    study = kk.study("ship-noise", ships, out=tmp_path, seeds=2, **quick)
    # Folds are made once for each configuration. Eight trainings start from the encoder.
    assert calls == {"assign": 6, "load_into": 8}
    labels, noise = study.means.values()
    assert list(labels) == ["100 %", "30 %"] and len(labels) == 3
    assert list(noise) == ["clean", "10 dB", "5 dB", "0 dB", "-5 dB"]
    assert list(noise["clean"]) == list(labels["30 %"]) and len(study.results) == 12
    both = study.results[study.results["name"] == "both stages"]["accuracy"]
    assert study.table("Accuracy by share of labels").at["both stages", "30 %"] == (
        f"{both.mean():.3f} ± {both.std():.3f}"
    )
    assert study.path.read_text().count("<img") == 6
    assert len(list(tmp_path.rglob("weights.safetensors"))) == 1  # The shared encoder.
    monkeypatch.setattr(loop, "fit", None)
    options = [f"--set={key}={json.dumps(value)}" for key, value in quick.items()]
    code, out, _ = command(
        "study", "ship-noise", "--data", ships, "--out", tmp_path, "--seeds=2", *options
    )
    assert code == 0 and repr(study) in out


@pytest.mark.slow
def test_the_other_studies(ships, tmp_path):
    quick = SHIPS | {
        "epochs": 1,
        "fractions": 0.3,
        "studies": ["frozen", "distillation", "encoders"],
    }
    study = ship_noise.study(ships, out=tmp_path, seeds=1, **quick)
    assert [table.shape for table in study.means.values()] == [(5, 4), (7, 4), (6, 4)]
    assert all(table.notna().all(axis=None) for table in study.means.values())


def test_the_simulated_propeller_modulates_its_noise():
    rng, ships = np.random.default_rng(0), demo.simulation
    vessel = ships.Vessel.draw(ships.TYPES["tug"], rng)
    vessel = ships.Vessel(**vars(vessel) | {"modulation": 0.7})
    high = np.diff(ships.passage(vessel, 8 * ships.SAMPLE_RATE, rng))
    envelope = np.abs(np.fft.rfft(high**2))[8:400]
    assert 0.8 < (8 + envelope.argmax()) / 8 / (vessel.shaft_hz * vessel.blades) < 1.15


@pytest.mark.parametrize("views", ["clip", "recording"])
def test_two_views_are_of_one_clip_or_one_recording(ships, views):
    config = ship_noise.preset(**SHIPS, views=views).as_simclr()
    made = prepare(KIND, ship_noise.load(ships), config)
    rows = np.flatnonzero(~made.held_out(0))
    known = {wave.tobytes(): row for wave, row in zip(made.waves(rows), rows, strict=True)}
    waves = Lesson(made, rows, None, 0, False).batch(1)["waves"]
    first, second = np.reshape([known[wave.tobytes()] for wave in waves], (2, 16))
    assert len(set(first)) == 16 and (first == second).all() == (views == "clip")
    assert list(made.clips["file"][first]) == list(made.clips["file"][second])
