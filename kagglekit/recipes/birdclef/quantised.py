"""A model's int8 twin in the run folder, used only where it is faster and computes as it should."""

import logging
import threading
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from kagglekit import files
from kagglekit.errors import InputError
from kagglekit.inference import backends, int8
from kagglekit.recipes.birdclef.saved import Model
from kagglekit.recipes.birdclef.spans import View

log = logging.getLogger(__name__)
GRAPH, RECORD = "model.xml", "int8.json"
# Another processor rounds otherwise. One that overflows is off by far more than this factor.
_LEEWAY = 2.0
_TIMING = threading.Lock()


@dataclass(frozen=True)
class Quantised:
    model: Model
    view: View
    folder: Path

    @classmethod
    def of(cls, model: Model, view: View) -> "Quantised":
        return cls(model, view, model.folder / "int8" / view.mode)

    @property
    def exists(self) -> bool:
        return (self.folder / RECORD).is_file()

    @cached_property
    def record(self) -> dict[str, Any]:
        record = dict(files.read_json(self.folder / RECORD))
        if record["digest"] != self._digest():
            raise InputError(f"{self.folder} is not what export wrote. Delete it, or export again.")
        return record

    def _digest(self) -> str:
        graph = self.folder / GRAPH
        stored = [files.digest_file(each) for each in (graph, graph.with_suffix(".bin"))]
        return files.digest(self.model.record["sha256"], stored)

    @cached_property
    def _example(self) -> tuple[Tensor, Tensor]:
        return self.model.example(self.view, "openvino")

    @cached_property
    def unproved(self) -> backends.Engine:
        width = self._example[0].shape[3] if self.view.stride else None
        return backends.openvino_engine(self.folder / GRAPH, width)

    def _error(self) -> float:
        images, expected = self._example
        return float(np.sqrt(np.square(self.unproved(images) - expected.numpy()).mean()))

    def seal(self, **measured: object) -> None:
        record = {"digest": self._digest(), "example_error": self._error(), **measured}
        files.write_json(self.folder / RECORD, record)

    def gain(self, exact: backends.Engine) -> float:
        """Its speed over `exact`'s. That is timed once for a processor, so that results repeat."""
        key = files.digest(self._digest(), int8.processor())
        if not (path := files.cache_folder() / "int8" / f"{key[:32]}.json").exists():
            with _TIMING:
                files.write_json(path, int8.gain(exact, self.unproved, self._example[0]))
        return float(files.read_json(path))

    def engine(self, *, forced: bool) -> backends.Engine:
        """It, if it suits this machine or is `forced`. Otherwise the float model."""
        exact = cache(lambda: self.model.engine(self.view, "openvino"))
        if not self.exists:
            if forced:
                raise InputError(
                    f"{self.model.folder} has no int8 model for this way of inference. Run "
                    f"`kagglekit export {self.model.run.path} --to int8`, or drop --backend."
                )
            return exact()
        if not self.record["example_error"] * _LEEWAY + 1e-4 >= self._error():
            problem = f"{self.folder} does not reproduce its example on this processor."
            if forced:
                raise InputError(f"{problem} Predict with --backend openvino.")
            log.warning("%s The float model is used.", problem)
            return exact()
        if forced or self.gain(lambda images: exact()(images)) >= int8.LEAST_GAIN:
            return self.unproved
        log.info("%s is no faster in int8 here, so it runs in float.", self.model.name)
        return exact()

    def shipped(self) -> dict[str, Path]:
        """Its files, by their place in the run folder."""
        paths = sorted(self.folder.glob("[!.]*")) if self.exists and self.record else []
        return {path.relative_to(self.model.run.path).as_posix(): path for path in paths}
