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
BUDGET = 535  # Minutes. If they run short, the surest rows keep an earlier model's answer.
SETTINGS = {}  # Changes to prediction, such as {"cascade_loss": 0}.

# %% [markdown]
# # MAP: submission
#
# `kagglekit bundle` fills in the settings, and puts a cell in front that installs the library
# offline.

# %%
import kagglekit as kk

budget = kk.kaggle.budget(BUDGET)
map_llm = kk.recipes.get("map-llm")
runs, data = RUNS or kk.kaggle.runs(), DATA and kk.kaggle.input(DATA)
if not runs and not data:
    demo = kk.kaggle.output("kagglekit-demo/map-llm")
    kk.demo("map-llm", out=demo)
    runs, data = [demo / "run"], demo / "data"
assert runs and data, "Set both DATA and RUNS, or neither."

# %% [markdown]
# ## The cascade
# The cheapest model scores every row. Each later one scores only the rows that are still in doubt.
# Every language model must first reproduce its stored example, in the commit run too. In the hidden
# rerun a valid file is written first, and a better one after each model.

# %%
scores = map_llm.score_test(runs, data, out="submission.csv", budget=budget, **SETTINGS)
kk.plot.counts(dict(scores.calls))

# %% [markdown]
# ## Rank
# `scores.probs` has a row for each id and a column for each label. Change or blend it here.

# %%
submission = scores.submission(scores.probs)
map_llm.write_predictions(submission, "submission.csv")
submission.head()
