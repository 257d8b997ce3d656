"""A trained model in a run folder: a bag of networks for each scene, and one to tell scenes."""

import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kagglekit import settings, tensors
from kagglekit.errors import InputError, unknown
from kagglekit.inference import backends
from kagglekit.inference.export import convert_to_openvino
from kagglekit.inference.stored import StoredNetwork
from kagglekit.recipes.sound_events import model
from kagglekit.recipes.sound_events.config import NAME, Config, Member
from kagglekit.recipes.sound_events.decision import Decision
from kagglekit.recipes.sound_events.front_end import FrontEnd, as_images
from kagglekit.recipes.sound_events.sweep import Windows
from kagglekit.runs import Run


@dataclass(frozen=True)
class Model(StoredNetwork):
    """Its parts are numbered: the scenes' detectors in order, and then the scene classifier."""

    member: Member
    config: Config

    @cached_property
    def front_end(self) -> FrontEnd:
        return FrontEnd.of(self.config, self.member)

    @property
    def windows(self) -> Windows:
        return Windows.of(self.config, self.member)

    @property
    def rate(self) -> float:
        """Scores a second."""
        return self.config.rate / self.member.step

    @property
    def outputs(self) -> list[list[str]]:
        """What each part tells apart."""
        scenes = self.run.record["scenes"]
        return [*scenes.values(), *([list(scenes)] if len(scenes) > 1 else [])]

    def decision(self, part: int) -> Decision:
        chosen = self.record["parts"][part]
        return Decision(chosen["smoothing_seconds"], chosen["thresholds"])

    def _example(self, noise: Tensor) -> Tensor:
        """One window of pulses over `noise`: generated, so that a run holds no training data."""
        frames, hop = self.windows.frames, self.config.hop_length
        time = np.arange(frames * hop)
        pulses = np.sin(time * (0.05 + time / len(time) / 4)) * (time // (20 * hop) % 2)
        wave = (0.01 * np.resize(noise.numpy(), len(time)) + 0.02 * pulses).astype(np.float32)
        rows = np.concatenate(list(self.front_end.rows(self.front_end.of_wave([wave]))))
        return as_images(rows[None, :frames])

    @torch.no_grad()
    def save(self, bags: list[model.Bag], parts: list[dict[str, Any]]) -> None:
        noise = torch.randn(4099, generator=torch.Generator().manual_seed(0))
        whole, images = nn.ModuleList(bags).cpu().eval(), self._example(noise)
        example = {str(part): bag(images) for part, bag in enumerate(whole)}
        size = sum(value.numel() for value in whole.state_dict().values())
        self.store(whole, example | {"noise": noise}, parts=parts, parameters=size)

    def bag(self, part: int) -> model.Bag:
        """The trained torch module, from `front_end`'s images to scores."""
        count, classes = self.record["parts"][part]["networks"], len(self.outputs[part])

        def build() -> model.Bag:
            first = model.network(self.config, self.member, classes)
            return model.Bag([first, *(copy.deepcopy(first) for _ in range(count - 1))])

        return self.restore(build, f"{part}.")

    def converted(self, part: int, *, export: bool = False) -> Path:
        def convert() -> Any:
            return convert_to_openvino(self.bag(part), self._example(torch.ones(1)).contiguous())

        return self.openvino_file(f"part-{part}-{self.windows.frames}", convert, export=export)

    def export_onnx(self, part: int) -> Path:
        """Write one scene's detector, or the scene classifier, from features to frame scores."""
        self.engine(part, "torch")  # It verifies the network against the run's example.
        noise = tensors.load(self.folder / "example.safetensors")["noise"]
        metadata = {
            "classes": self.outputs[part],
            "features": "mfcc" if self.member.cepstral else "mel",
            "mel": dict(self.front_end.mel),
            "hop_frames": self.windows.core,
            "margin_frames": self.windows.margin,
            "step_frames": self.windows.step,
            "score_rate": self.rate,
        }
        scenes = list(self.run.record["scenes"])
        if part < len(scenes):
            metadata |= {"scene": scenes[part], **self.decision(part)._asdict()}
        return self.write_onnx(
            self.bag(part),
            self._example(noise).contiguous(),
            input_name="features",
            output_name="scores",
            metadata=metadata,
            stem=f"detector-{part}" if part < len(scenes) else "scene-classifier",
        )

    def engine(self, part: int, backend: str, *, export: bool = False) -> backends.Engine:
        """The part on `backend`, once it has reproduced the example stored by training."""
        if backend == "torch":
            engine = backends.torch_engine(self.bag(part), small=True)
        else:
            engine = backends.openvino_engine(self.converted(part, export=export))
        example = tensors.load(self.folder / "example.safetensors")
        images = self._example(example["noise"]).to(backends.device(backend))
        self.prove(engine(images), example[str(part)], backend)
        return engine


def models(run: Run) -> list[Model]:
    if run.recipe != NAME:
        raise InputError(f"{run.path} is a {run.recipe} run. Name one of {NAME}.")
    config = settings.check(Config, run.settings)
    return [Model(run, member, fold, config) for member, fold in config.plan]


def export(run: Run, to: str) -> list[Path]:
    """Convert and prove every model, keeping the result beside its weights."""
    if to == "onnx":
        return [each.export_onnx(part) for each in models(run) for part in range(len(each.outputs))]
    if to != "openvino":
        raise unknown("format", to, ["openvino", "onnx"])
    for each in (found := models(run)):
        for part in range(len(each.outputs)):
            each.engine(part, to, export=True)
    return [each.folder / to for each in found]
