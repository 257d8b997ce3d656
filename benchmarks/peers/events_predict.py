"""Each whole file through torchaudio and eager networks, then smoothing and thresholds."""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
import torchaudio
from scipy.ndimage import uniform_filter1d


@torch.inference_mode()
def main(work, folder, out):
    plan, lines = json.loads(Path(work, "plan.json").read_text()), []
    core, margin, step = plan["windows"]
    mel = torchaudio.transforms.MelSpectrogram(**plan["mel"])
    models = [torch.load(Path(work, f"{n}.pt"), weights_only=False) for n in range(plan["models"])]
    for path in sorted(Path(folder).iterdir()):
        db = 10 * mel(torch.from_numpy(soundfile.read(path, dtype="float32")[0])).log10()
        image = torch.stack([db, db - db.quantile(0.3, 1, keepdim=True)])
        padded = torch.nn.functional.pad(image, (margin, margin + -db.shape[1] % core), "replicate")
        windows = padded.unfold(2, core + 2 * margin, core).permute(2, 0, 1, 3).split(16)
        scores = sum(torch.cat([*map(model, windows)]) for model in models) / len(models)
        scores = scores[..., margin // step : -margin // step].transpose(0, 1).flatten(1).numpy()
        for label, active in enumerate(uniform_filter1d(scores, 11) > 0.5):
            edges = np.flatnonzero(np.diff(active, prepend=False, append=False)) / plan["rate"]
            lines += [f"{path.name}\t{a}\t{b}\t{label}\n" for a, b in edges.reshape(-1, 2)]
    Path(out).write_text("".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
