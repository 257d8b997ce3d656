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
OUT = "runs/birdclef"  # In /kaggle/working, in Drive's kagglekit folder, or here.
PRESET = "small"  # "best" and "published" need a large GPU.
SETTINGS = {}  # Changes to the preset, such as {"epochs": 30, "fold": 0}.

# %% [markdown]
# # BirdCLEF: training
#
# Clips say which species is in them, but not when, and they sound nothing like the test's
# soundscapes. So a teacher learns from the clips and labels the soundscapes, and a student learns
# from both. If the notebook stops, run it again: it goes on from its last checkpoint.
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
from kagglekit.recipes import birdclef

out = kk.kaggle.output(OUT if DATA else f"{OUT}-demo")
demo = None if DATA else birdclef.make_demo(out)
data = birdclef.load(demo.data if demo else kk.kaggle.input(DATA))
config = birdclef.preset(PRESET, **(demo.settings if demo else {}) | SETTINGS)
data

# %% [markdown]
# ## Features
# A model sees a log-mel image. A longer hop makes it narrower and the model faster, which buys more
# models inside the time limit.

# %%
first = config.members[0]
mel = kk.features.LogMel(
    sample_rate=32000, n_fft=first.n_fft, hop_length=first.hop_length, n_mels=first.n_mels
)
clips = data.clips.drop_duplicates("primary_label").head(6)
waves = [kk.audio.load(path, duration=10) for path in clips["path"]]
seconds = [len(wave) / 32000 for wave in waves]
kk.plot.spectrograms([mel(wave) for wave in waves], list(clips["primary_label"]), seconds=seconds)

# %% [markdown]
# ## Teacher

# %%
teacher = birdclef.fit(data, config, out=out / "teacher")
teacher.metrics

# %% [markdown]
# ## Pseudo-labels and students
# Each round labels the soundscapes with the last round's models, and a power sharpens their
# answers. `config.selection` keeps the strongest labels or, for `published`, the rows of lowest
# entropy. Each fold is taught by the models that held that fold out, so nothing leaks.

# %%
student = teacher
for stage, power in config.rounds:
    soundscapes = birdclef.score_soundscapes(student, birdclef.chosen_soundscapes(data, config))
    pseudo = soundscapes.select(power=power, **config.selection)
    student = birdclef.fit(data, config, pseudo=pseudo, out=out / stage, stage=stage)
kk.report.show(student)

# %% [markdown]
# ## Ensemble and smoothing
# Models that differ in fold or front end make different mistakes, so their mean is better than
# each. A bird that calls in one row is likely to be there in the next, so rows lend to their
# neighbours, within one file.

# %%
scores = birdclef.score_test(student, data.folder)
blended = kk.ensemble.blend(scores.probs, scores.weights, config.blend)
scaled = kk.postprocess.scale_by_file(blended, scores.files, power=config.file_power)
smoothed = kk.postprocess.smooth(scaled, config.kernel, config.mean_weight, groups=scores.files)

name, path = next(iter(scores.paths.items()))
rows = smoothed[scores.files == name]
kk.plot.detections(mel(kk.audio.load(path)), rows, rows.columns, seconds=5 * len(rows), title=name)

# %% [markdown]
# ## To Kaggle
# With the student's folder, which the next cell shows:
#
#     kagglekit bundle STUDENT --owner YOU --out bundle
#     kagglekit rehearse bundle --data COMPETITION_FOLDER
#     kagglekit push bundle

# %%
print(student.path)
