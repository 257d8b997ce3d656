"""Export a model to ONNX with its front end and pooling, so that it runs without kagglekit."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from kagglekit.recipes.birdclef import saved
from kagglekit.recipes.birdclef.config import SAMPLE_RATE
from kagglekit.recipes.birdclef.front_end import FrontEnd
from kagglekit.recipes.birdclef.spans import select_row_cells


class WindowClassifier(nn.Module):
    """(batch, clip_samples) waveforms -> (batch, classes) probabilities of their central 5 s."""

    def __init__(self, model: saved.Model) -> None:
        super().__init__()
        self.view = model.view("windows")
        self.front_end = FrontEnd(self.view.features)
        self.network = model.network()
        self.class_count = len(model.run.classes)
        self.shift_seconds = saved.run_config(model.run).shift_seconds

    def forward(self, waveform: Tensor) -> Tensor:
        cells = self.network(self.front_end(waveform))[:, : self.class_count].sigmoid()
        cell_samples = self.view.features.clip_samples / cells.shape[2]
        centres = (np.arange(cells.shape[2]) + 0.5) * cell_samples - self.view.margin
        selections = select_row_cells(centres, 0, self.shift_seconds)
        peaks = [weight * cells[..., selection].amax(2) for weight, selection in selections]
        return torch.stack(peaks).sum(0)


def export_onnx(model: saved.Model) -> Path:
    """Write `model` as a `WindowClassifier`, and return the file's path."""
    classifier = WindowClassifier(model)
    model.engine(classifier.view, "torch")  # It verifies the network against the run's example.
    return model.write_onnx(
        classifier,
        saved.build_example_waveform(classifier.view),
        input_name="waveform",
        output_name="probabilities",
        metadata={
            "sample_rate": SAMPLE_RATE,
            "classes": model.run.classes,
            "weight": model.weight,
        },
    )
