"""Write the folder of a recipe that has none yet: python tests/stored_runs/make.py [RECIPE...]

Each holds a `run` on generated data, an `input`, and the predictions in `expected.csv`.
Never make one again: it stands for the runs that users have, which every release must reproduce.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pandas as pd
import soundfile

import kagglekit as kk
from kagglekit.recipes.map_llm import bases

FOLDER = Path(__file__).resolve().with_name(f"format-{kk.runs.FORMAT}")
# timm's smallest network takes 400 KB.
BACKBONE = """from torch import nn


class Backbone(nn.Sequential):
    def __init__(self, pretrained):
        first = nn.Conv2d({channels}, 8, 3, 2, 1)
        super().__init__(first, nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1))
"""
COMMON = {"folds": 2, "fold": 0, "learning_rate": 0.01, "pretrained": False}


def birdclef(demo, data):
    demo.generate(data, clips=4, unlabelled=0, test=1, rows=3)
    _compressed(data / "test_soundscapes", 12000)
    Path("bird_backbone.py").write_text(BACKBONE.format(channels=3))
    return {
        "backbone": "bird_backbone:Backbone",
        "stages": "only",
        "clip_seconds": 10,
        "n_mels": 16,
        "n_fft": 512,
        "hop_length": 4000,
        "head_width": 8,
        "epochs": 20,
        "batch_size": 6,
        "shift_seconds": 1,
        "smoothing": [0.25, 0.5, 0.25],
    }


def map_llm(demo, data):
    demo.generate(data, train=80, test=8)
    Path("input").mkdir()
    shutil.copy(data / "test.csv", "input")
    transformers, texts = bases.library("transformers"), (data / "train.csv").read_text()
    tokenizer = transformers.Qwen2Tokenizer().train_new_from_iterator([[texts]], vocab_size=320)
    tokenizer.save_pretrained("base")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 320}
    transformers.Qwen2Config(architectures=["Qwen2ForCausalLM"], **sizes).save_pretrained("base")
    return {
        "members": [{"name": "llm", "backbone": "base"}, {"name": "tfidf", "backbone": "tfidf"}],
        "epochs": 10,
        "lora_rank": 2,
        "lora_alpha": 4,
        "precision": "fp32",
        "cascade_loss": 0,
        "fit_weights": False,
    }


def ship_noise(demo, data):
    demo.generate(data, vessels=4, unlabelled=1, test=1, passages=1, seconds=1)
    _first_two(data / "test")
    Path("ship_backbone.py").write_text(BACKBONE.format(channels=1))
    members = [{"name": name, "transform": name} for name in ("cqt", "mel")]
    return {
        "backbone": "ship_backbone:Backbone",
        "members": members,
        "sample_rate": 4000,
        "clip_seconds": 1,
        "f_min": 30,
        "n_bins": 20,
        "n_fft": 512,
        "bins_per_octave": 4,
        "hop_length": 256,
        "epochs": 10,
    }


def infrasound(demo, data):
    demo.generate(data, events=8, test=1, sensors=2)
    _first_two(data / "test")
    return {"epochs": 4}


def sound_events(demo, data):
    demo.generate(data, train=4, test=1, seconds=6)
    _compressed(data / "test", 16000)
    return {
        "members": [
            {"name": "crnn", "backbone": "crnn", "width": 4},
            {"name": "mlp", "backbone": "mlp", "width": 4},
            {"name": "gmm", "backbone": "gmm", "components": 2},
        ],
        "sample_rate": 16000,
        "n_fft": 1024,
        "hop_length": 800,
        "n_mels": 24,
        "inner_folds": 1,
        "clip_seconds": 3,
        "epochs": 2,
        "least_steps": 60,
    }


def _compressed(folder, rate):
    Path("input").mkdir()
    wave = kk.audio.load(path := min(folder.iterdir()), sample_rate=rate)
    soundfile.write(f"input/{path.stem}.ogg", wave, rate, compression_level=0.9)


def _first_two(folder):
    Path("input").mkdir()
    for path in sorted(folder.iterdir())[:2]:
        shutil.copy(path, "input")


def make(recipe, data):
    demo = import_module(f"{kk.recipes.REGISTRY[recipe]}.demo")
    settings = COMMON | globals()[recipe.replace("-", "_")](demo, data)
    run = kk.train(recipe, data, out="run", **settings)
    # A shared run leaves out its training sound, and its base is found from the working folder.
    shutil.rmtree("run/calibration", ignore_errors=True)
    record = Path("run/run.json")
    record.write_text(record.read_text().replace(json.dumps(f"{Path.cwd()}/")[1:-1], ""))
    expected = kk.predict(run.path, "input")
    expected.to_csv("expected.csv", index=False)
    if recipe == "map-llm":
        kk.recipes.get(recipe).score_test("run", "input").probs.to_csv("probs.csv")
    # An event's edge must not hang on how a processor rounds.
    for shift in (-2e-4, 2e-4) if recipe == "sound-events" else ():
        pd.testing.assert_frame_equal(kk.predict(run, "input", threshold_shift=shift), expected)


if __name__ == "__main__":
    for name in sys.argv[1:] or [n for n in kk.recipes.REGISTRY if not (FOLDER / n).exists()]:
        (FOLDER / name).mkdir(parents=True)
        with contextlib.chdir(FOLDER / name), tempfile.TemporaryDirectory() as scratch:
            make(name, Path(scratch))
