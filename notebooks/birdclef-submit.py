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
RUNS = []  # Run folders. Empty: those of the bundle, or else the demo's.
BUDGET = 85  # Minutes. Models that would not finish in this time are left out.
SETTINGS = {}  # Changes to prediction, such as {"blend": "logit"}.

# %% [markdown]
# # BirdCLEF: submission
#
# `kagglekit bundle` fills in the settings, and puts a cell in front that installs the library
# offline.

# %%
import kagglekit as kk

budget = kk.kaggle.budget(BUDGET)
birdclef = kk.recipes.get("birdclef")
runs, data = RUNS or kk.kaggle.runs(), DATA and kk.kaggle.input(DATA)
if not runs and not data:
    demo = kk.kaggle.output("kagglekit-demo/birdclef")
    kk.demo("birdclef", out=demo)
    runs, data = [demo / "run"], demo / "data"
assert runs and data, "Set both DATA and RUNS, or neither."

# %% [markdown]
# ## Score
# A commit run has no test recordings, so a few training soundscapes take the same path instead. In
# the hidden rerun a valid file is written first, and a recording that cannot be read costs only its
# own rows. A broken model is an error in both.

# %%
scores = birdclef.score_test(runs, data, out="submission.csv", budget=budget, **SETTINGS)
scores

# %% [markdown]
# ## Blend and smooth
# The metric ranks rows of all files against each other, so every row comes from the same models.
# Scaling and smoothing stay within a file.

# %%
options = scores.options
blended = kk.ensemble.blend(scores.probs, scores.weights, options.blend)
scaled = kk.postprocess.scale_by_file(blended, scores.files, power=options.file_power)
smoothed = kk.postprocess.smooth(scaled, options.kernel, options.mean_weight, groups=scores.files)
submission = scores.submission(smoothed)
birdclef.write_predictions(submission, "submission.csv")
submission.head()

# %% [markdown]
# ## Look
# Detections should line up with calls. Nobody sees the rerun's output, so it draws nothing.

# %%
figure = None
if not scores.hidden:
    name, path = next(iter(scores.paths.items()))
    rows = smoothed[scores.files == name].head(12)
    image = kk.features.LogMel(sample_rate=32000)(kk.audio.load(path, duration=5 * len(rows)))
    figure = kk.plot.detections(image, rows, rows.columns, seconds=5 * len(rows), title=name)
figure
