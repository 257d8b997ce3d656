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
DATA = None  # A dataset as OWNER/SLUG, or a folder. None: generated demo data.
OUT = "runs/sound-events"  # In /kaggle/working, in Drive's kagglekit folder, or here.
PRESET = "small"  # Or "best", or "published", which is a two-layer network for each class.
SETTINGS = {}  # Changes to the preset, such as {"epochs": 60, "fold": 0}.

# %% [markdown]
# # Sound events: training
#
# The onset, offset and label of overlapping sounds. The data is in TUT's layout, or is a folder of
# recordings with DCASE, Audacity or Raven annotations.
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
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *wheels], check=True)
    importlib.invalidate_caches()

# %%
import kagglekit as kk
from kagglekit.recipes import sound_events

out = kk.kaggle.output(OUT if DATA else f"{OUT}-demo")
demo = None if DATA else sound_events.make_demo(out)
data = sound_events.load(demo.data if demo else kk.kaggle.input(DATA))
config = sound_events.preset(PRESET, **(demo.settings if demo else {}) | SETTINGS)
data

# %% [markdown]
# ## The annotations
# Events much shorter than `stride` frames run together, so compare their lengths with that.

# %%
lengths = data.events["offset"] - data.events["onset"]
lengths.groupby(data.events["label"]).describe().round(2)

# %%
example = data.events["file"].mode()[0]
sound_events.show(data, config, example)

# %% [markdown]
# ## Training
# Each fold chooses its thresholds and smoothing on inner folds of its own training recordings, so
# the scores below are of recordings that decided nothing. If the notebook stops, run it again: it
# goes on from its last checkpoint.

# %%
run = sound_events.fit(data, config, out=out / "detector")
kk.report.show(run)

# %% [markdown]
# ## Prediction
# The folds' models decide together. Most of them have learnt from this example. With `out=` and
# `format="audacity"` or `"raven"`, the events are written for those programs.

# %%
detected = kk.predict(run, data.folder / example)
sound_events.show(data, config, example, detected)

# %% [markdown]
# ## To Kaggle
# With the run's folder, which the next cell shows:
#
#     kagglekit bundle RUN --owner YOU --attach OWNER/RECORDINGS --out bundle
#     kagglekit rehearse bundle --data RECORDINGS_FOLDER
#     kagglekit push bundle

# %%
print(run.path)
