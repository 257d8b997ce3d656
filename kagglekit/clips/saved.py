"""A trained model in a run folder: save it, load it, convert it, and prove it before use."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kagglekit import processes, settings, tensors
from kagglekit.clips.config import Config, Member
from kagglekit.clips.kind import Kind
from kagglekit.clips.objective import Classifier
from kagglekit.errors import InputError, unknown
from kagglekit.inference import backends
from kagglekit.inference.export import convert_to_openvino
from kagglekit.inference.stored import StoredNetwork
from kagglekit.runs import Run


def example_waves(config: Config, noise: Tensor) -> Tensor:
    """Two clips of a sweep over `noise`: generated, so that a run holds no training data."""
    samples = config.clip_samples
    time = torch.arange(samples, dtype=torch.float64)
    sweep = torch.sin(torch.pi * time * (0.01 + 0.2 * time / samples)).float()
    return torch.tensor([[0.3], [3.0]]) * sweep + noise.repeat(samples // len(noise) + 1)[:samples]


@dataclass(frozen=True)
class Model(StoredNetwork):
    member: Member
    kind: Kind
    config: Config

    @cached_property
    def front_end(self) -> nn.Module:
        return self.kind.front_end(self.config, self.member)

    @property
    def seen(self) -> np.ndarray:
        """The marks of all that it, and any model that it started from, may have learnt from."""
        return np.asarray(tensors.load(self.folder / "seen.safetensors")["marks"])

    def _images(self, noise: Tensor) -> Tensor:
        return self.front_end.cpu()(example_waves(self.config, noise))

    @torch.no_grad()
    @processes.once
    def save(self, network: Classifier, seen: np.ndarray, **record: Any) -> None:
        noise = torch.randn(4099, generator=torch.Generator().manual_seed(0))
        images = self._images(noise)
        tensors.save(self.folder / "seen.safetensors", {"marks": seen})
        self.store(
            network,
            {"noise": noise, "logits": network.cpu().eval()(images)},
            parameters=sum(parameter.numel() for parameter in network.parameters()),
            pixels=images[0].numel(),
            **record,
        )

    def network(self) -> Classifier:
        """The trained torch module, from `front_end`'s images to logits."""
        classes = len(self.run.classes)
        return self.restore(lambda: self.kind.network(self.config, self.member, classes, False))

    def converted(self, *, export: bool = False) -> Path:
        def convert() -> Any:
            return convert_to_openvino(self.network(), self._images(torch.zeros(1))[:1])

        return self.openvino_file(f"clips-{self.config.clip_samples}", convert, export=export)

    def export_onnx(self) -> Path:
        """Write the model with its front end, from waveforms to probabilities."""
        self.engine("torch")  # It verifies the network against the run's example.
        noise = tensors.load(self.folder / "example.safetensors")["noise"]
        return self.write_onnx(
            nn.Sequential(self.front_end, self.network(), nn.Softmax(1)),
            example_waves(self.config, noise),
            input_name="waveform",
            output_name="probabilities",
            metadata={"sample_rate": self.config.sample_rate, "classes": self.run.classes},
        )

    def engine(self, backend: str, *, export: bool = False) -> backends.Engine:
        """The model on `backend`, once it has reproduced the example stored by training."""
        if backend == "torch":
            engine = backends.torch_engine(self.network(), small=True)
        else:
            engine = backends.openvino_engine(self.converted(export=export))
        example = tensors.load(self.folder / "example.safetensors")
        images = self._images(example["noise"]).to(backends.device(backend))
        self.prove(engine(images), example["logits"], backend)
        return engine


def models(kind: Kind, run: Run) -> list[Model]:
    if run.recipe != kind.name:
        raise InputError(f"{run.path} is a {run.recipe} run. Name one of {kind.name}.")
    config = settings.check(kind.config, run.settings)
    return [Model(run, member, fold, kind, config) for member, fold in config.plan]


def classifiers(kind: Kind, run: Run) -> list[Model]:
    if not run.record["classifies"]:
        raise InputError(f"{run.path} holds encoders, which saw no labels. Train from it first.")
    return models(kind, run)


def export(kind: Kind, run: Run, to: str) -> list[Path]:
    """Convert and prove every model, keeping the result beside its weights."""
    if to == "onnx":
        return [model.export_onnx() for model in classifiers(kind, run)]
    if to != "openvino":
        raise unknown("format", to, ["openvino", "onnx"])
    for model in (found := classifiers(kind, run)):
        model.engine(to, export=True)
    return [model.folder / to for model in found]
