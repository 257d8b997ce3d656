"""What users write stays text in figures, notebooks and settings."""

import ast
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import kagglekit as kk
from kagglekit import plot, settings
from kagglekit.kaggle import notebook
from kagglekit.recipes import infrasound, map_llm

NAMES = [r"_$\frac$", "long " * 500]
IMAGE, PAIR = np.eye(2), pd.DataFrame(np.eye(2), NAMES, NAMES)
EVENTS = pd.DataFrame({"onset": 0.0, "offset": 1.0, "label": NAMES})
FIGURES = {
    "curves": lambda: plot.curves({name: [{"epoch": 1, "loss": 1}] for name in NAMES}),
    "class_scores": lambda: plot.class_scores(NAMES, [0, 1], label=NAMES[0]),
    "counts": lambda: plot.counts(dict.fromkeys(NAMES, 1)),
    "spectrograms": lambda: plot.spectrograms([IMAGE], NAMES[:1], seconds=[1]),
    "detections": lambda: plot.detections(IMAGE, IMAGE, NAMES, seconds=1, title=NAMES[0]),
    "events": lambda: plot.events(IMAGE, EVENTS, EVENTS, seconds=1, title=NAMES[0]),
    "confusion": lambda: plot.confusion(IMAGE, NAMES),
    "embedding": lambda: plot.embedding(IMAGE, NAMES),
    "comparison": lambda: plot.comparison(PAIR, PAIR, label=NAMES[0]),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_shows_any_name(name):
    (figure := FIGURES[name]()).draw_without_rendering()
    assert r"_\$\frac\$" in [text.get_text() for text in figure.findobj(Text)]


def test_a_notebooks_settings_are_only_ever_values():
    value = {"template": "'''\"\n# %%\n!ls {x} \\ " * 40, "scene": "007"}
    source, _ = notebook.assign("SETTINGS = {}", {"SETTINGS": value})
    assert ast.literal_eval(ast.parse(source).body[0].value) == value
    for odd in (Path("a"), float("inf")):
        with pytest.raises(kk.InputError, match="cannot hold SETTINGS"):
            notebook.assign(source, {"SETTINGS": {"a": odd}})


def test_a_name_given_with_set_may_look_like_a_number_or_a_date():
    given = settings.parse(["label_column=2024", "id_column=007", "split_by=2024-05-01"])
    config = map_llm.preset(**given)
    assert (config.label_column, config.id_column, config.split_by) == ("2024", "007", "2024-05-01")
    assert infrasound.preset(**settings.parse(["channels=0"])).channels == ("0",)
