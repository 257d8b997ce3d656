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
OUT = "runs/ship-noise"  # In /kaggle/working, in Drive's kagglekit folder, or here.
PRESET = "small"  # "best" and "published" need a GPU.
SETTINGS = {}  # Changes to the preset, such as {"epochs": 30, "fold": 0}.

# %% [markdown]
# # Ship noise: training
#
# Hydrophones record far more than anyone labels, so this recipe learns from unlabelled sound too.
# Every score is on vessels that no stage has heard. If the notebook stops, run it again: it goes on
# from its last checkpoint.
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
import torch

import kagglekit as kk
from kagglekit.recipes import ship_noise

out = kk.kaggle.output(OUT if DATA else f"{OUT}-demo")
demo = None if DATA else ship_noise.make_demo(out)
data = ship_noise.load(demo.data if demo else kk.kaggle.input(DATA))
config = ship_noise.preset(PRESET, **(demo.settings if demo else {}) | SETTINGS)
data

# %% [markdown]
# ## Features
# Shaft, blade and engine lines lie below a few hundred hertz. Cavitation is broadband, and swells
# as each blade passes.

# %%
front_end = ship_noise.front_end(config, config.members[0])
shown = data.recordings[data.recordings["label"] != ""].drop_duplicates("label").head(6)
rate = config.sample_rate
waves = [kk.audio.load(data.folder / path, rate, duration=5) for path in shown["path"]]
images = [front_end(torch.from_numpy(wave)[None])[0, 0] for wave in waves]
kk.plot.spectrograms(images, list(shown["label"]), seconds=[len(wave) / rate for wave in waves])

# %% [markdown]
# ## Without labels
# The published method first trains an encoder to tell that two distorted copies of a clip belong
# together. The other presets start from ImageNet's weights instead.

# %%
encoder = ship_noise.pretrain(data, config, out=out / "encoder") if config.pretraining else None

# %% [markdown]
# ## With labels

# %%
run = ship_noise.fit(data, config, start=encoder, out=out / "classifier")
run.metrics

# %% [markdown]
# ## Pseudo-labels
# The classifier labels the unlabelled recordings. A student learns those of lowest entropy too.

# %%
if "student" in config.stages and (config.label_fraction < 1 or "" in set(data.recordings.label)):
    run = ship_noise.fit(data, config, teacher=run, out=out / "student")
kk.report.show(run)

# %% [markdown]
# ## Prediction
# A file's probabilities are the mean over its clips and the folds' models. `per="window"` gives a
# row for each clip. `ship_noise.study(data, out=...)` runs the paper's studies.

# %%
kk.predict(run, data.paths[0], backend="torch", per="window")

# %% [markdown]
# ## To Kaggle
# With the run's folder, which the next cell shows:
#
#     kagglekit bundle RUN --owner YOU --attach OWNER/RECORDINGS --out bundle
#     kagglekit rehearse bundle --data RECORDINGS_FOLDER
#     kagglekit push bundle

# %%
print(run.path)
