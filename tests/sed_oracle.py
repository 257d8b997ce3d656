"""sed_eval's scores, in the shape of kk.metrics'."""

import sys
import types
import warnings

# Its helper library imports pkg_resources, which setuptools has dropped, and scores without it.
sys.modules["pkg_resources"] = types.ModuleType("pkg_resources")
try:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from dcase_util.containers import MetaDataContainer
        from sed_eval.sound_event import EventBasedMetrics, SegmentBasedMetrics
finally:
    del sys.modules["pkg_resources"]


def by_file(reference, detected):
    """The two lists of each file, as sed_eval takes them."""
    tables = [t if "file" in t else t.assign(file="one") for t in (reference, detected)]
    tables = [t.rename(columns={"label": "event_label"}) for t in tables]
    columns = ["onset", "offset", "event_label"]
    return [
        [MetaDataContainer(t.loc[t["file"] == name, columns].to_dict("records")) for t in tables]
        for name in sorted({*tables[0]["file"], *tables[1]["file"]})
    ]


def evaluate(scorer, pairs):
    for pair in pairs:
        scorer.evaluate(*pair)
    results = scorer.results()

    def flat(scores):
        values = scores["f_measure"] | scores["error_rate"]
        return {key.replace("f_measure", "f1"): value for key, value in values.items()}

    each = {name: flat(scores) for name, scores in results["class_wise"].items()}
    return flat(results["overall"]) | {"per_class": each}


def _labels(reference, detected):
    return sorted({*reference["label"], *detected["label"]})


def segment_based(reference, detected, segment=1.0):
    scorer = SegmentBasedMetrics(_labels(reference, detected), segment)
    return evaluate(scorer, by_file(reference, detected))


def event_based(reference, detected, collar=0.2, offset_share=0.5):
    scorer = EventBasedMetrics(
        _labels(reference, detected),
        evaluate_offset=offset_share is not None,
        t_collar=collar,
        percentage_of_length=offset_share or 0.0,
    )
    return evaluate(scorer, by_file(reference, detected))
