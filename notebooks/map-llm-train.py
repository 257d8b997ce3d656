# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#     notebook_metadata_filter: -jupytext.text_representation.jupytext_version
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% tags=["settings"]
DATA = None  # A competition's slug or folder. None: generated demo data.
OUT = "runs/map-llm"  # In /kaggle/working, in Drive's kagglekit folder, or here.
PRESET = "small"  # "best" and "published" need an A100.
SETTINGS = {}  # Changes to the preset, such as {"backbone": "Qwen/Qwen2.5-7B", "fold": 0}.

# %% [markdown]
# # MAP: training
#
# Each row is a question, a student's answer, and the student's explanation of it. The task is to
# rank three labels that say what the explanation shows. If the notebook stops, run it again: it
# goes on from its last checkpoint.
#
# The next cell installs the wheel that `kagglekit bundle` writes. On Kaggle, attach the dataset
# `kagglekit-library` and turn the internet on. On Colab, put the wheel in `MyDrive/kagglekit`.

# %%
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

if not importlib.util.find_spec("kagglekit"):
    folder, places = Path("/kaggle/input"), ["kagglekit-library/", "datasets/*/kagglekit-library/"]
    if "KAGGLE_KERNEL_RUN_TYPE" not in os.environ and "COLAB_RELEASE_TAG" in os.environ:
        importlib.import_module("google.colab.drive").mount("/content/drive")
        folder, places = Path("/content/drive/MyDrive/kagglekit"), [""]
    wheels = [wheel for place in places for wheel in folder.glob(f"{place}kagglekit-*.whl")]
    assert len(wheels) == 1, f"Install kagglekit, or put exactly one wheel of it in {folder}."
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", f"{wheels[0]}[llm]"], check=True)
    importlib.invalidate_caches()

# %%
import kagglekit as kk
from kagglekit.recipes import map_llm

out = kk.kaggle.output(OUT if DATA else f"{OUT}-demo")
demo = None if DATA else map_llm.make_demo(out)
data = map_llm.load(demo.data if demo else kk.kaggle.input(DATA))
config = map_llm.preset(PRESET, **(demo.settings if demo else {}) | SETTINGS)
examples = map_llm.prepare(data, config)
print(examples, config.template, sep="\n\n")

# %% [markdown]
# ## Labels
# Whether an answer is right follows from the answer, and each question has only a few
# misconceptions. So a row has a handful of candidates, not all the labels.

# %%
from collections import Counter

kk.plot.counts(dict(Counter(examples.rows.labels).most_common(20)))

# %% [markdown]
# ## Train
# Rows that begin alike share those tokens in a batch. Each fold learns a small adapter and a head
# over the labels, and the base stays as it is.

# %%
run = map_llm.fit_stages(data, config, out=out / "run")
kk.report.show(run)

# %% [markdown]
# ## Out of fold
# These probabilities are the ones to study, or to blend with a model of your own.

# %%
oof = map_llm.combine_folds(run)
oof.max(axis=1).describe()

# %% [markdown]
# ## Distil
# One model can learn from an ensemble's soft labels. Here the student is TF-IDF, which takes
# seconds. Without `backbone` it is the smallest of the language models.

# %%
student = kk.distill(run, data.train, out=out / "student", backbone="tfidf")
student.metrics

# %% [markdown]
# ## To Kaggle
# With the run's folder, which the next cell shows. A 32B base fits two T4s only in 4 bits, so give
# it `kagglekit export RUN --to awq` first.
#
#     kagglekit bundle RUN --owner YOU --out bundle
#     kagglekit rehearse bundle --data COMPETITION_FOLDER
#     kagglekit push bundle

# %%
print(run.path)
