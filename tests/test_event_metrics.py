import math

import numpy as np
import pandas as pd
import pytest
import sed_oracle

import kagglekit as kk


def assert_as_sed_eval(name, reference, detected, **options):
    ours = getattr(kk.metrics, name)(reference, detected, **options)
    theirs = getattr(sed_oracle, name)(reference, detected, **options)
    assert ours["per_class"].keys() == theirs["per_class"].keys()
    pairs = [(ours["per_class"][label], each) for label, each in theirs.pop("per_class").items()]
    for mine, expected in [(ours, theirs), *pairs]:
        for key, value in expected.items():
            if key.endswith("rate") and math.isnan(expected["recall"]):
                assert math.isnan(mine[key])  # sed_eval divides by 2e-16.
            elif key == "f1" and math.isnan(value):
                assert mine[key] == 0
            else:
                assert mine[key] == pytest.approx(value, abs=1e-9, nan_ok=True), key


def random_events(rng, count, seconds, digits):
    onset = rng.uniform(0, seconds, count).round(digits)
    return pd.DataFrame(
        {
            "file": rng.choice(["a", "b"], count),
            "onset": onset,
            "offset": onset + rng.exponential(0.6, count).round(digits),
            "label": rng.choice(["NA", "007", "car"], count),
        }
    )


@pytest.mark.parametrize("seed", range(24))
def test_random_lists_score_as_in_sed_eval(seed):
    rng = np.random.default_rng(seed)
    # Crowded lists have many equally large pairings, and rounded times fall on the edges.
    seconds, digits = (1.5, 4, 40)[seed % 3], (1, 6)[seed % 2]
    lists = [random_events(rng, rng.integers(1, 80), seconds, digits) for _ in range(2)]
    assert_as_sed_eval("segment_based", *lists, segment=(1.0, 0.1, 0.25, 3.0)[seed % 4])
    assert_as_sed_eval("event_based", *lists, offset_share=(0.5, 0.2, None, None)[seed // 6])


@pytest.mark.parametrize(
    "names",
    [
        ("street_fold1_reference.txt", "street_fold1_detected.txt"),
        ("a001.ann", "a001_system_output.ann"),
        ("binary1.txt", "binary1_detected.txt"),
        ("binary2.txt", "binary2_detected.txt"),
    ],
)
def test_real_lists_score_as_in_sed_eval(real_data, names):
    lists = [kk.events.read(real_data / "sed-scoring" / name) for name in names]
    if "file" not in lists[0]:
        lists[1] = lists[1].drop(columns="file", errors="ignore")
    assert_as_sed_eval("segment_based", *lists)
    assert_as_sed_eval("event_based", *lists)


def test_a_worked_example():
    reference = [
        {"onset": 0, "offset": 2, "label": "car"},
        {"onset": 5, "offset": 6, "label": "dog"},
    ]
    detected = [
        {"onset": 0.1, "offset": 1, "label": "car"},
        {"onset": 5, "offset": 6, "label": "car"},
    ]
    segments = kk.metrics.segment_based(reference, detected)
    assert (segments["error_rate"], segments["f1"]) == pytest.approx((2 / 3, 0.4))
    assert segments["substitution_rate"] == segments["deletion_rate"] == pytest.approx(1 / 3)
    assert kk.metrics.event_based(reference, detected)["per_class"]["car"]["precision"] == 0.5


@pytest.mark.parametrize("metric", [kk.metrics.segment_based, kk.metrics.event_based])
def test_empty_lists_and_bad_ones(metric):
    one = [{"file": "a", "onset": 0, "offset": 1e9, "label": "car"}]
    assert (metric(one, [])["error_rate"], metric(one, [])["f1"]) == (1, 0)
    assert math.isnan(metric([], [])["f1"])
    for change, message in [
        ({"offset": -1}, "onset <= offset"),
        ({"onset": math.nan}, "NaN"),
        ({"label": None}, "no label"),
    ]:
        with pytest.raises(kk.InputError, match=message):
            metric(one, [one[0] | change])
    with pytest.raises(kk.InputError, match="or neither"):
        metric(one, [{"onset": 0, "offset": 1, "label": "car"}])


def test_a_long_list_scores_the_same_in_pieces(monkeypatch):
    rng, lists = np.random.default_rng(0), []
    for _ in range(2):
        onset = rng.uniform(0, 30, 300)
        names = {"file": rng.choice(list("abcdefg"), 300), "label": rng.choice(list("xyz"), 300)}
        lists.append(pd.DataFrame({"onset": onset, "offset": onset + rng.random(300), **names}))
    whole = kk.metrics.segment_based(*lists)
    monkeypatch.setattr("kagglekit.metrics.events._EVENTS_AT_ONCE", 50)
    assert kk.metrics.segment_based(*lists) == whole
