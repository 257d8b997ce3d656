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
DATA = None  # A dataset as OWNER/SLUG, or a folder. None: simulated demo data.
OUT = "runs/infrasound"  # In /kaggle/working, in Drive's kagglekit folder, or here.
PRESET = "small"  # Or "best", or "published", which is CNN-5.
SETTINGS = {}  # Changes to the preset, such as {"epochs": 30, "fold": 0}.

# %% [markdown]
# # Infrasound: training
#
# Explosions against earthquakes, from a trace's power spectrum. One event is heard on many sensors,
# so every score is on events that the model has not heard. No real labelled infrasound has been
# tried with this recipe. For miniSEED and SAC, install ObsPy.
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
from kagglekit.recipes import infrasound

out = kk.kaggle.output(OUT if DATA else f"{OUT}-demo")
demo = None if DATA else infrasound.make_demo(out)
data = infrasound.load(demo.data if demo else kk.kaggle.input(DATA))
config = infrasound.preset(PRESET, **(demo.settings if demo else {}) | SETTINGS)
data

# %% [markdown]
# ## Features
# The first trace of one file of each class, at the file's own sample rate.

# %%
shown = data.recordings[data.recordings["label"] != ""].drop_duplicates("label").head(6)
paths = [data.folder / path for path in shown["path"]]
traces = [infrasound.read_traces(path, array_rate=config.array_rate)[0] for path in paths]
spectra = [kk.features.Welch()(trace.samples.astype(float)).log10() for trace in traces]
kk.plot.spectra(spectra, list(shown["label"]), f_max=[trace.sample_rate / 2 for trace in traces])

# %% [markdown]
# ## Training
# If the notebook stops, run it again: it goes on from its last checkpoint. The scores at the top
# are by file; `per_trace` and `per_event` follow.

# %%
run = infrasound.fit(data, config, out=out / "classifier")
kk.report.show(run)

# %% [markdown]
# ## Prediction
# A file's probabilities are the mean over its traces and the folds' models.
# `infrasound.study(data, out=...)` compares the paper's three depths with a linear baseline.

# %%
kk.predict(run, paths[0], per="trace")

# %% [markdown]
# ## To Kaggle
# With the run's folder, which the next cell shows:
#
#     kagglekit bundle RUN --owner YOU --attach OWNER/RECORDINGS --out bundle
#     kagglekit rehearse bundle --data RECORDINGS_FOLDER
#     kagglekit push bundle

# %%
print(run.path)
