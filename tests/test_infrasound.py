import pickle
import sys

import numpy as np
import obspy
import pandas as pd
import pytest
import soundfile
import soxr
import torch
from support import EVENTS

import kagglekit as kk
from kagglekit.clips import saved
from kagglekit.clips.examples import prepare
from kagglekit.recipes import infrasound
from kagglekit.recipes.infrasound import model
from kagglekit.recipes.infrasound.recipe import KIND

START = obspy.UTCDateTime(2020, 1, 1)


def trace(samples, rate=20, start=0, station="A", channel="BDF"):
    header = {
        "sampling_rate": rate,
        "starttime": START + start,
        "station": station,
        "channel": channel,
    }
    return obspy.Trace(np.asarray(samples), header)


def write(path, *traces):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        obspy.Stream(traces).write(file, "SAC" if path.suffix == ".SAC" else "MSEED")
    return path


def noise(samples, seed=0):
    return np.random.default_rng(seed).integers(-9999, 9999, samples, dtype=np.int32)


def size(preset, **changes):
    config = infrasound.preset(preset, **changes)
    return sum(p.numel() for p in model.network(config, config.members[0], 2, False).parameters())


def test_the_networks_have_the_papers_sizes():
    five, wider = size("published"), 15 * 128 * 256
    assert five == 9_014_274 > 500 * size("best")
    assert size("published", backbone="cnn6") == five + 128 * 256 * 5 + 256 + wider
    assert size("published", backbone="cnn7") == five + 384 * 256 * 5 + 512 + wider


def test_one_convolution_gives_the_outputs_and_gradients_of_three():
    branches = model.Branches(8, 6).double()
    values, upstream = torch.randn(3, 8, 129).double().requires_grad_(), torch.randn(3, 6, 129)
    results = []
    for output in (branches(values), sum(each(values) / 3 for each in branches.each)):
        slopes = torch.autograd.grad((output * upstream).sum(), [values, *branches.parameters()])
        results.append([output, *slopes])
    torch.testing.assert_close(*results, atol=1e-12, rtol=0)


def test_the_published_preset_trains_with_l2_and_averaged_weights(events, tmp_path):
    quick = {"preset": "published", "fold": 0, "epochs": 1, "epoch_steps": [3, 3], "n_fft": 32}

    def trained(name, **changes):
        run = kk.train("infrasound", events, out=tmp_path / name, **quick | changes)
        return saved.models(KIND, run)[0].network().encoder[-2].weight.norm()

    assert trained("heavy", l2=10.0) < trained("usual") != trained("last", ema_decay=0.0)


def test_it_learns_and_scores_traces_and_events(event_run):
    scores = event_run.metrics
    assert (scores["per_trace"]["count"], scores["per_event"]["count"]) == (96, 48)
    assert scores["per_event"]["accuracy"] > 0.6 and event_run.settings["sample_rate"] == 20


def test_every_format_and_rate_gives_one_answer(event_run, events, tmp_path):
    wave = kk.audio.channels(next((events / "test").iterdir()))[0][0]
    counts = np.round(wave * 2**22).astype(np.int32)
    soundfile.write(tmp_path / "a.wav", wave, 20, "FLOAT")
    np.save(tmp_path / "b.npy", counts + 2**30)
    np.save(tmp_path / "c.npy", np.stack([wave] * 3, 1) * 1e-12)
    write(tmp_path / "d[1]*.mseed", trace(counts))
    write(tmp_path / "e.SAC", trace(wave))
    write(tmp_path / "f.ms", trace(counts[1000:], start=50), trace(counts[:1200]), trace(counts))
    write(tmp_path / "g.mseed", trace(counts), trace(np.full(2400, 7, np.int32), station="DEAD"))
    write(tmp_path / "h.mseed", trace(soxr.resample(wave, 20, 100), rate=100))
    probs = kk.predict(event_run, tmp_path, array_rate=20)["explosion"]
    assert len(probs) == 8
    np.testing.assert_allclose(probs[:-1], probs[0], atol=1e-3)
    assert probs.iloc[-1] == pytest.approx(probs[0], abs=0.15)


def test_gaps_are_never_filled(event_run, tmp_path, caplog):
    pieces = trace(noise(2400)), trace(noise(900), start=200), trace(noise(100), start=300)
    write(tmp_path / "a.mseed", *pieces, trace(noise(9600), rate=40, start=10, station="B"))
    np.save(tmp_path / "b.npy", np.concatenate([noise(600), [np.nan] * 400, noise(600)]))
    rows = kk.predict(event_run, tmp_path, per="window", array_rate=20)
    assert rows[["trace", "start"]].to_numpy().tolist() == [
        *([".A..BDF", 0], [".A..BDF", 200], [".B..BDF", 10], [".B..BDF", 130], ["0", 0], ["0", 50])
    ]
    assert "stretches of .A..BDF are shorter" in caplog.text
    by_trace = kk.predict(event_run, tmp_path / "a.mseed", per="trace")["explosion"]
    np.testing.assert_allclose(
        by_trace, rows["explosion"][:4].to_numpy().reshape(2, 2).mean(1), atol=1e-5
    )


class Trap:
    def __reduce__(self):
        return sys.exit, ("obspy.core.stream was unpickled",)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.mseed", lambda p: p.write_bytes(pickle.dumps(Trap()).ljust(1024)), "Cannot read"),
        ("a.npy", lambda p: np.save(p, np.array([Trap()])), "Cannot read"),
        ("a.npy", lambda p: np.save(p, np.zeros((2, 2, 600))), "Save real numbers"),
        ("a.npy", lambda p: np.save(p, np.full(600, np.nan)), "no trace"),
        ("a.mseed", lambda p: p.touch(), "Cannot read"),
        (
            "a.mseed",
            lambda p: p.write_bytes(write(p, trace(noise(9000))).read_bytes()[:-1000]),
            "Cannot read",
        ),
        (
            "a.SAC",
            lambda p: p.write_bytes(write(p, trace(noise(9000))).read_bytes()[:-100]),
            "Cannot read",
        ),
        ("a.mseed", lambda p: write(p, trace(noise(100))), r"as long as one FFT \(25.6 s\)"),
        ("a.mseed", lambda p: write(p, trace(noise(900), rate=10)), "sampled at 10 Hz"),
    ],
)
def test_a_bad_file_is_refused_by_name(event_run, tmp_path, name, make, message):
    make(tmp_path / name)
    with pytest.raises(kk.InputError, match=message) as error:
        kk.predict(event_run, tmp_path, array_rate=20)
    assert name in str(error.value)


def test_channels_array_rates_and_a_missing_obspy(event_run, tmp_path, monkeypatch):
    path = write(tmp_path / "a.mseed", trace(noise(2400)), trace(noise(600), 1, channel="LKO"))
    assert list(kk.predict(event_run, path, per="trace", channels="*DF")["trace"]) == [".A..BDF"]
    with pytest.raises(kk.InputError, match=r"matches BDF, only \.A\.\.BDF"):
        kk.predict(event_run, path, channels="BDF")
    np.save(tmp_path / "b.npy", noise(900))
    with pytest.raises(kk.InputError, match="array_rate=HZ"):
        kk.predict(event_run, tmp_path / "b.npy")
    monkeypatch.setitem(sys.modules, "obspy", None)
    with pytest.raises(kk.InputError, match=r"kagglekit\[seismic\]"):
        kk.predict(event_run, path)


def test_files_that_overlap_in_time_are_one_event_and_three_classes_train(tmp_path):
    for event in range(12):
        for sensor, rate in enumerate((40, 100, 50)):
            one = trace(noise(30 * rate, 10 * event + sensor), rate, 1000 * event + sensor)
            write(tmp_path / "data" / "xyz"[event % 3] / f"{event}-{sensor}.SAC", one)
    run = kk.train("infrasound", tmp_path / "data", out=tmp_path / "run", **EVENTS | {"epochs": 1})
    folds = pd.read_csv(run.path / "folds.csv")
    assert folds.groupby(folds["path"].str[:-6])["fold"].nunique().max() == 1
    assert run.metrics["per_event"]["count"] == 12 and run.settings["sample_rate"] == 40
    assert infrasound.shipments([run])[0].requirements == ["obspy>=1.4"]


def test_equal_times_with_different_labels_are_no_event(tmp_path, caplog):
    for number in range(4):
        write(tmp_path / "xy"[number % 2] / f"{number}.SAC", trace(noise(900, number)))
    made = prepare(KIND, infrasound.load(tmp_path), infrasound.preset(**EVENTS))
    assert made.clips["group"].nunique() == 4 and "overlap in time" in caplog.text


def test_real_files(real_data, event_run):
    traces = infrasound.read_traces(real_data / "pnw-seismic/waveforms/uw61348817.mseed")
    assert [(len(each.samples), each.sample_rate) for each in traces] == [(3200, 40)] * 4
    rows = kk.predict(event_run, real_data / "infrasound-sac", per="window")
    assert list(rows["start"]) == 2 * list(range(0, 1200, 120))


def test_the_study_compares_the_depths(events, tmp_path):
    quick = {"fold": 0, "epochs": 1, "epoch_steps": [1, 1], "n_fft": 16}
    study = kk.study("infrasound", events, out=tmp_path, seeds=1, **quick)
    for table in study.means.values():
        assert list(table.index) == ["linear", "CNN-5", "CNN-6", "CNN-7", "compact"]
        assert list(table) == ["accuracy", "fpr", "fnr", "f1"] and table.notna().all(axis=None)
    assert study.results["parameters"][:4].is_monotonic_increasing
