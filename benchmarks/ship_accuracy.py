"""ship-noise with a tenth of the labels: the paper's stages, and the choices behind `best`.

python benchmarks/ship_accuracy.py stages ESC10 OUT [FOLD]
python benchmarks/ship_accuracy.py choices ESC10|simulated OUT
"""

import sys
from pathlib import Path

from kagglekit.recipes import ship_noise
from kagglekit.recipes.ship_noise import demo

SHARED = {"label_fraction": 0.1, "precision": "bf16"}


def stages(fold):
    # The published method, sized for two cores and for sound that reaches 8 kHz.
    sized = {"sample_rate": 16000, "hop_length": 512, "f_min": 32.7, "batch_size": 32}
    sized |= {"simclr_epochs": 50, "simclr_batch_size": 64, "shift": 0.5}
    base = ship_noise.preset("published", fold=fold, **SHARED | sized)
    by_clip = base.changed(epochs=8, learning_rate=3e-4)
    both = by_clip.changed(views="recording", simclr_shift=0.5)
    return {
        "supervised": base.changed(stages="classifier", distillation="none", epochs=30),
        "both stages, views of a clip": by_clip,
        "fine-tuned, views of a recording": both.changed(distillation="none"),
        "both stages, views of a recording": both,
    }


def choices(folds, share):
    small = ship_noise.preset("small", fold=0, folds=folds, **SHARED | {"label_fraction": share})
    mel = small.changed(stages="classifier")
    cqt = mel.changed(transform="cqt", f_min=16, n_bins=106)
    short = cqt.changed(clip_seconds=1, batch_size=64)
    return {
        "CQT, 1 s, from scratch": short.changed(pretrained=False),
        "CQT, 1 s, ImageNet": short,
        "CQT, 5 s, ImageNet": cqt,
        "mel, 5 s, ImageNet": mel,
        "mel, 5 s, ImageNet, pseudo-labels": small,
    }


if __name__ == "__main__":
    table, source, out = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    simulated = sys.argv[2] == "simulated"
    if simulated and not (source := out / "ships").exists():
        demo.generate(source, vessels=60, unlabelled=0, test=0, seconds=6, seed=1)
    if table == "stages":
        configs, seeds = stages(int(sys.argv[4]) if sys.argv[4:] else 0), 5
    else:
        configs, seeds = choices(2, 0.2) if simulated else choices(5, 0.1), 2
    results = ship_noise.compare(ship_noise.load(source), configs, out=out, seeds=seeds)
    scores = results.groupby("name", sort=False)[["accuracy", "per_clip.accuracy"]]
    print(scores.agg(["mean", "std"]).round(3).to_string())
