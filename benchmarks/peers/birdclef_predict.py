"""What top teams submit: torchaudio mel shared between models, twelve 10 s windows a minute, and
OpenVINO in f32 with static shapes, decoding ahead of compute."""

import json
import os
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch
import torchaudio
from scipy.ndimage import convolve1d

sys.modules["openvino_telemetry"] = None  # Otherwise OpenVINO reports that it was imported.
import openvino as ov  # noqa: E402


class Ensemble:
    """`streams` is 1 for OpenVINO's latency hint, or more for so many calls at once."""

    def __init__(self, work, streams, batch, members=slice(None)):
        self.streams, self.batch, self.models, self.mels = streams, batch, [], {}
        settings, core = {"INFERENCE_PRECISION_HINT": "f32"}, ov.Core()
        if streams > 1:
            settings |= {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": os.cpu_count()}
        settings |= (
            {"ENABLE_CPU_PINNING": False} if streams > 1 else {"PERFORMANCE_HINT": "LATENCY"}
        )
        for name, n_fft, f_min in json.loads((work / "members.json").read_text())[members]:
            model = core.read_model(work / f"{name}.xml")
            model.reshape([batch, 3, 256, 599])
            self.models.append((n_fft, core.compile_model(model, "CPU", settings)))
            band = {"f_min": f_min, "f_max": 14000, "norm": "slaney", "mel_scale": "slaney"}
            self.mels[n_fft] = torchaudio.transforms.MelSpectrogram(
                32000, n_fft, hop_length=535, n_mels=256, normalized=True, **band
            )

    def jobs(self, paths):
        to_db = torchaudio.transforms.AmplitudeToDB(top_db=80)
        for path in paths:
            wave = torch.from_numpy(np.pad(soundfile.read(path, dtype="float32")[0], 80000))
            windows, images = wave.unfold(0, 320000, 160000), {}
            for n_fft, mel in self.mels.items():
                level = (torch.stack([to_db(mel(window)) for window in windows]) + 40) / 20
                slope = torchaudio.functional.compute_deltas(level.mT)
                curve = torchaudio.functional.compute_deltas(slope)
                images[n_fft] = torch.stack([level, slope.mT, curve.mT], 1).numpy()
            for (n_fft, model), start in product(self.models, range(0, 12, self.batch)):
                yield model, images[n_fft][start : start + self.batch]

    @staticmethod
    def infer(model, images):
        cells = 1 / (1 + np.exp(-model.create_infer_request().infer(images, True)[0][:, :206]))
        parts = ((0.5, 5, 14), (0.25, 3, 12), (0.25, 7, 16))
        return sum(weight * cells[..., start:end].max(2) for weight, start, end in parts)

    def predict(self, paths, out):
        threads, rows, pending = torch.get_num_threads(), [], deque()
        torch.set_num_threads(1)
        with ThreadPoolExecutor(self.streams) as pool:
            for job in self.jobs(paths):
                pending.append(pool.submit(self.infer, *job))
                if len(pending) > 72 // self.batch:
                    rows.append(pending.popleft().result())
        torch.set_num_threads(threads)
        probs = np.concatenate([*rows, *(each.result() for each in pending)])
        probs = probs.reshape(len(paths), len(self.models), 12, -1).mean(1)
        probs = convolve1d(probs, [0.1, 0.2, 0.4, 0.2, 0.1], axis=1, mode="nearest")
        probs = 0.8 * probs + 0.2 * probs.mean(1, keepdims=True)
        ids = [f"{path.stem}_{end}" for path in paths for end in range(5, 65, 5)]
        pd.DataFrame(probs.reshape(len(ids), -1), pd.Index(ids, name="row_id")).to_csv(out)


def main(work, streams, batch, folder, out):
    Ensemble(Path(work), int(streams), int(batch)).predict(sorted(Path(folder).iterdir()), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
