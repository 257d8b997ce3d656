"""A trained model in a run folder: save it, load it, convert it, and prove it before use."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from kagglekit import files, processes, settings, tensors
from kagglekit.inference import backends
from kagglekit.inference.export import convert_to_openvino, supports_width
from kagglekit.inference.stored import StoredNetwork
from kagglekit.recipes.birdclef.config import ROW_SAMPLES, ROW_SECONDS, SAMPLE_RATE, Config, Member
from kagglekit.recipes.birdclef.front_end import CHANNELS, FrontEnd
from kagglekit.recipes.birdclef.spans import View
from kagglekit.runs import Run

if TYPE_CHECKING:
    from kagglekit.recipes.birdclef.model import Detector

log = logging.getLogger(__name__)


def run_config(run: Run) -> Config:
    return settings.check(Config, run.settings)


def _example_sound() -> Tensor:
    """A quarter second of a sweep over noise: generated, so that a run holds no training audio."""
    time = torch.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
    noise = torch.randn(len(time), generator=torch.Generator().manual_seed(0))
    return 0.1 * torch.sin(2 * torch.pi * (1000 + 20000 * time) * time) + 0.02 * noise


def build_example_waveform(
    view: View, sound: Tensor | None = None, db: Sequence[int] = (-40, 0)
) -> Tensor:
    """`sound` repeated for a clip or (in one pass) a minute, its gain moving between `db`."""
    sound = _example_sound() if sound is None else sound
    samples = view.usual_samples
    wave = sound.repeat(samples // len(sound) + 1)[:samples]
    loudness = torch.logspace(db[0] / 20, db[1] / 20, samples, device=sound.device)
    return (wave * loudness)[None]


def example_images(view: View, sound: Tensor | None = None, db: Sequence[int] = (-40, 0)) -> Tensor:
    """The front end's output for `build_example_waveform`."""
    waveform = build_example_waveform(view, sound, db)
    return FrontEnd(view.features).to(waveform.device)(waveform)


def _adapted(network: Detector, view: View) -> nn.Module:
    if view.stride is None:
        return network
    from kagglekit.inference.one_pass import localise

    reach = round((view.features.clip_frames / view.stride - 1) / 2)
    return localise(network, channels=CHANNELS, bins=view.features.n_mels, reach=reach)


@dataclass(frozen=True)
class Model(StoredNetwork):
    member: Member

    @property
    def weight(self) -> float:
        """Its weight in a blend."""
        return float(files.read_json(self.run.path / "blend.json")[self.name])

    @property
    def all_classes(self) -> list[str]:
        """Its outputs: the scored classes, then the others."""
        return [*self.run.classes, *self.run.record["unscored_classes"]]

    def cost(self, view: View) -> float:
        """A guess at its time for a row, in no unit: the size of its weights times its input's."""
        samples = ROW_SAMPLES if view.stride else view.features.clip_samples
        pixels = view.features.n_mels * samples / view.features.hop_length
        return self.weights.stat().st_size * pixels

    def view(self, inference: str = "auto") -> View:
        return View(self.member.features, self.record["stride"] if inference == "auto" else None)

    @processes.once
    @torch.no_grad()
    def save(self, network: Detector, history: list[dict[str, float]]) -> None:
        from kagglekit.inference.one_pass import faithful_stride

        network, stride = network.cpu().eval(), None
        # Windows of one row do not overlap, so one pass would save nothing.
        if self.member.clip_seconds > ROW_SECONDS:
            stride = faithful_stride(network, channels=CHANNELS, bins=self.member.n_mels)
            if stride is None:
                log.info("%s sees a clip as a whole, so it predicts in windows.", self.name)
        example = {"sound": _example_sound()}
        for view in {View(self.member.features, each) for each in (None, stride)}:
            example[view.mode] = _adapted(network, view)(example_images(view))
        self.store(network, example, stride=stride, history=history)

    def network(self) -> Detector:
        """The trained torch module, from images to (batch, classes, cells) logits."""
        from kagglekit.recipes.birdclef.model import Detector

        config, classes = run_config(self.run), len(self.all_classes)
        return self.restore(lambda: Detector(config, self.member, classes, pretrained=False))

    def converted(self, view: View, *, export: bool = False) -> Path:
        """The OpenVINO file: exported, or else cached. If there is none, it is made."""

        def convert() -> Any:
            network, images = _adapted(self.network(), view), example_images(view)
            if view.stride:
                # Exporting at a clip's width and verifying at a minute's shows that it is dynamic.
                clip_images = example_images(View(view.features, None))
                model = convert_to_openvino(network, clip_images, dynamic_width=True)
                if supports_width(model, images.shape[3]):
                    return model
                log.info("%s has a fixed width, so torch predicts on other lengths.", self.name)
            return convert_to_openvino(network, images)

        return self.openvino_file(view.mode, convert, export=export)

    def example(self, view: View, backend: str) -> tuple[Tensor, Tensor]:
        """Images on `backend`'s device, and the logits that training gave for them."""
        stored = tensors.load(self.folder / "example.safetensors")
        return example_images(view, stored["sound"].to(backends.device(backend))), stored[view.mode]

    def engine(self, view: View, backend: str, *, export: bool = False) -> backends.Engine:
        """The model on `backend`, once it has reproduced the example stored by training."""
        images, expected = self.example(view, backend)

        def load_torch_engine() -> backends.Engine:
            return backends.torch_engine(_adapted(self.network(), view))

        if backend == "torch":
            engine = load_torch_engine()
        else:
            path = self.converted(view, export=export)
            usual_width = images.shape[3] if view.stride else None
            engine = backends.openvino_engine(path, usual_width, load_torch_engine)
        self.prove(engine(images), expected, backend)
        return engine


def models(run: Run) -> list[Model]:
    return [Model(run, member, fold) for member, fold in run_config(run).plan]
