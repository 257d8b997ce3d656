"""Time is simulated here. benchmarks/submission.py uses the real clock."""

import random
from types import SimpleNamespace

import pandas as pd
import pytest
from support import write_noise

import kagglekit as kk
from kagglekit.inference import backends, budget
from kagglekit.recipes import birdclef
from kagglekit.recipes.birdclef import predictor, saved, spans


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = clock.perf_counter = lambda: clock.now
    for module in (budget, predictor):
        monkeypatch.setattr(module, "time", clock)
    return clock


def simulate(clock, minutes, costs, guesses=None, items=700, speed=lambda now: 1, start=3):
    """The models that finish, when each takes its cost in seconds for an item."""
    schedule = budget.Schedule(budget.Budget(minutes), [12] * items, guesses or costs)
    rng, started = random.Random(0), set()
    for group in schedule.rounds():
        clock.now += start * len(set(group) - started)
        schedule.begin()
        for item, model in ((item, model) for item in range(items) for model in group):
            if schedule.wanted(item, model):
                # A first call also compiles.
                busy = costs[model] * rng.uniform(0.8, 1.2) / speed(clock.now)
                busy += 0 if model in started else 3 * costs[model]
                started.add(model)
                clock.now += busy
                schedule.record(item, model, 12, busy, done=True)
    return schedule.finished


@pytest.mark.parametrize(("minutes", "kept"), [(None, 6), (90, 6), (65, 5), (42, 3), (13, 1)])
def test_as_many_models_as_fit_are_kept_in_order(clock, minutes, kept):
    assert simulate(clock, minutes, [1.0] * 6) == list(range(kept))
    assert clock.now <= 60 * (minutes or 71)


@pytest.mark.parametrize("guesses", [[1, 9, 9, 9], [1, 1, 1, 1], [4, 1, 1, 1]])
def test_measurement_overrules_a_wrong_guess(clock, guesses):
    kept = simulate(clock, 80, [1, 2.5, 2.5, 2.5], guesses)
    assert (len(kept), clock.now <= 80 * 60) == (3, True)


def test_a_model_that_can_never_fit_does_not_crowd_out_the_rest(clock):
    assert simulate(clock, 45, [1, 30, 1, 1], [1, 1.1, 1.2, 1.2]) == [0, 2, 3]


@pytest.mark.parametrize("minute", [5, 20, 40, 60])
def test_a_machine_that_slows_down_still_finishes(clock, minute):
    kept = simulate(clock, 75, [1.0] * 6, speed=lambda now: 1 if now < 60 * minute else 0.5)
    assert clock.now <= 75 * 60 and len(kept) >= 3


def test_a_model_set_aside_in_a_slow_spell_is_taken_up_again(clock):
    kept = simulate(clock, 80, [1.0] * 6, speed=lambda now: 0.2 if 800 < now < 1000 else 1)
    assert (len(kept), clock.now <= 80 * 60) == (6, True)


@pytest.mark.parametrize("minute", [1, 5, 20])
def test_time_that_seemed_ample_and_is_not_still_gives_a_model(clock, minute):
    kept = simulate(clock, 150, [1.0] * 6, speed=lambda now: 1 if now < 60 * minute else 0.1)
    assert clock.now <= 150 * 60 and kept[0] == 0


def test_an_ample_budget_survives_a_guess_that_is_far_too_low(clock):
    assert simulate(clock, 90, [1, 60, 1], [1, 1.1, 1.2]) == [0, 2] and clock.now <= 90 * 60


@pytest.mark.parametrize("seed", range(20))
def test_any_ensemble_ends_in_time_with_a_model(clock, seed):
    rng = random.Random(seed)
    costs = [rng.uniform(0.2, 3) for _ in range(rng.randint(2, 8))]
    guesses, items = [cost * rng.uniform(0.7, 1.4) for cost in costs], rng.randint(40, 200)
    minutes = (20 + items * max(sum(costs) / 2, 2.2 * min(costs))) / 60
    assert simulate(clock, minutes, costs, guesses, items) and clock.now <= 60 * minutes


@pytest.fixture
def recordings(tmp_path):
    for number in range(12):
        write_noise(tmp_path / f"in/{number:02}.wav", 10)
    return tmp_path / "in"


@pytest.fixture
def slow_models(clock, monkeypatch):
    """Each call of a model takes ten seconds, as it is handed over."""
    engine = saved.Model.engine

    def slow(*arguments):
        def call(images):
            clock.now += 10
            return real(images)

        real = engine(*arguments)
        return call

    monkeypatch.setattr(saved.Model, "engine", slow)
    monkeypatch.setattr(
        predictor.Predictor, "_run_all", lambda s, jobs, _: (s._run(j) for j in jobs)
    )
    monkeypatch.setattr(backends, "streams", lambda backend: 1)


def test_every_row_comes_from_the_same_models(run, recordings, clock, slow_models, caplog):
    both = birdclef.score_test([run, run], recordings)
    needed, clock.now = clock.now, 0
    half = birdclef.score_test([run, run], recordings, budget=0.55 * needed / 60)
    assert clock.now <= 0.55 * needed and "left out: model/fold-1" in caplog.text
    assert half.models == both.models[:2] == ["model/fold-0"] * 2
    for kept, whole in zip(half.probs, both.probs, strict=False):
        pd.testing.assert_frame_equal(kept, whole)


def test_an_ample_budget_changes_nothing(run, data):
    pd.testing.assert_frame_equal(kk.predict(run, data, budget=60), kk.predict(run, data))


def test_with_ample_time_few_recordings_are_read_twice(run, recordings, slow_models, monkeypatch):
    read, pieces = [], spans.pieces
    monkeypatch.setattr(spans, "pieces", lambda path, *a: read.append(path) or pieces(path, *a))
    assert len(birdclef.score_test(run, recordings, budget=60).models) == 2
    assert len(read) == 12 + 4


def test_exhausted_budget_names_a_sufficient_one(run, recordings, slow_models, command, tmp_path):
    predict = ["predict", run.path, "--data", recordings, "--out", tmp_path / "out.csv"]
    status, _, error = command(*predict, "--budget", 1)
    assert status == 2 and not (tmp_path / "out.csv").exists()
    # 12 calls of 10 s, with the safety factor and the reserve.
    assert "6 of 12 recordings unscored. One model needs about 2.6 minutes" in error
    assert command(*predict, "--budget", 2.6)[0] == 0


def test_exhausted_budget_fills_rows_in_rerun(
    run, recordings, clock, slow_models, monkeypatch, caplog
):
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    table = kk.predict(run, recordings, budget=1).set_index("row_id")
    assert clock.now <= 60 and "Time ran out before 6 recordings" in caplog.text
    assert list(table.index) == [f"{n:02}_{end}" for n in range(12) for end in (5, 10)]
    assert (table.iloc[12:] == table.iloc[:12].median()).all(axis=None)


def test_a_damaged_model_is_an_error_even_if_it_would_be_left_out(own_run, data):
    (own_run / "models/model/fold-1/weights.safetensors").write_bytes(b"x")
    with pytest.raises(kk.InputError, match="not the file that training wrote"):
        kk.predict(own_run, data, budget=1e-6)
