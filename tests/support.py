"""Settings and small tools that several test files share."""

from pathlib import Path

import nbformat
import numpy as np
import soundfile

from kagglekit.kaggle import notebook

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(path for end in ("py", "ipynb") for path in ROOT.glob(f"notebooks/*.{end}"))
ABSENT_FROM_IMAGE = {
    "onnx-ir",
    "onnxruntime",
    "onnxscript",
    "openvino",
    "orjson",
    "silero-vad",
    "uv",
}
SHIPS = {
    "backbone": "crnn",
    "pretrained": False,
    "sample_rate": 4000,
    "clip_seconds": 1,
    "transform": "cqt",
    "f_min": 30,
    "n_bins": 24,
    "bins_per_octave": 4,
    "hop_length": 256,
    "folds": 2,
    "epochs": 2,
    "epoch_steps": [3, 3],
    "batch_size": 8,
    "simclr_epochs": 2,
    "simclr_batch_size": 16,
}
SOUNDS = {
    "sample_rate": 16000,
    "n_fft": 1024,
    "win_length": 800,
    "hop_length": 800,
    "n_mels": 24,
    "folds": 2,
    "inner_folds": 2,
    "epochs": 2,
}
CRNN = SOUNDS | {"width": 16, "clip_seconds": 3, "least_steps": 40, "learning_rate": 0.02}
EVENTS = {"folds": 2, "epochs": 4}
TINY = {
    "backbone": "test_efficientnet",
    "pretrained": False,
    "clip_seconds": 10,
    "n_mels": 32,
    "n_fft": 512,
    "hop_length": 1500,
    "head_width": 16,
    "folds": 2,
    "train_folds": [0],
    "floor": 0,
    "epochs": 2,
    "batch_size": 6,
    "stages": ["teacher", "student"],
    "student_share": 1,
    "pseudo_batch_size": 2,
}
ONE_STAGE = TINY | {"stages": ["only"]}
UNTRAINED = TINY | {"epochs": 0}


def as_flags(settings):
    texts = {
        key: str(value).lower() if isinstance(value, bool) else value
        for key, value in settings.items()
    }
    return [flag for key, text in texts.items() for flag in ("--set", f"{key}={text}")]


def write_noise(path, seconds, sample_rate=32000, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = (round(seconds * sample_rate), channels)
    noise = np.random.default_rng(list(path.name.encode())).normal(0, 0.1, shape)
    soundfile.write(path, noise, sample_rate)
    return path


def write_notebook(path, *cells):
    nbformat.write(notebook.from_cells(*cells), path)
    return path


def contents(folder, pattern="*"):
    """Every file below `folder`, by relative path."""
    paths = [path for path in folder.rglob(pattern) if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
