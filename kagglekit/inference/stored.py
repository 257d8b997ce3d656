"""A network in a run folder: its weights, its converted file, and the proof before use."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from kagglekit import files, parts, processes, telemetry, tensors, threads
from kagglekit.errors import InputError
from kagglekit.inference import backends
from kagglekit.inference.export import convert_to_onnx, run_onnx, write_openvino
from kagglekit.runs import StoredModel

log = logging.getLogger(__name__)
# What a bundle needs of a model, besides its converted file.
FILES = ("model.json", "weights.safetensors", "example.safetensors")
# As shares of the largest logit. bf16 misses the first; the second allows for a GPU's TF32.
_TOLERANCE = {"cpu": 1e-3, "cuda": 2e-2}
# Part of a converted file's name. Change it only when files converted earlier become invalid.
_GRAPH_VERSION = "0.1.0.dev0"
_DRAWS = ("kaiming_uniform_", "normal_", "uniform_")
Network = TypeVar("Network", bound=nn.Module)


class _Undrawn(TorchFunctionMode):
    """Parameters start as zeros: drawing them takes longer than loading those that replace them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        target = args[0] if args else (kwargs or {}).get("tensor")
        if isinstance(target, nn.Parameter) and getattr(func, "__name__", "") in _DRAWS:
            target.data.zero_()
            return target
        return func(*args, **kwargs or {})


@dataclass(frozen=True)
class StoredNetwork(StoredModel):
    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @processes.once
    def store(self, network: nn.Module, example: dict[str, Tensor], **record: Any) -> None:
        tensors.save(self.folder / "example.safetensors", example)
        tensors.save(weights := self.folder / "weights.safetensors", network.state_dict())
        files.write_json(
            self.folder / "model.json", {"sha256": files.digest_file(weights), **record}
        )

    @cached_property
    def _checked(self) -> Future[Path]:
        def check() -> Path:
            path = self.folder / "weights.safetensors"
            if files.digest_file(path) != self.record["sha256"]:
                raise InputError(f"{path} is not the file that training wrote. Copy it again.")
            return path

        return threads.start(check)

    def start_checking(self) -> Future[Path]:
        """Hash the weights while other work goes on. `weights` waits for it.

        Call it before threads share the model: `cached_property` has no lock.
        """
        return self._checked

    @property
    def weights(self) -> Path:
        return self._checked.result()

    def restore(self, build: Callable[[], Network], prefix: str = "") -> Network:
        """What `build` makes, with the stored weights, ready to predict."""
        self.start_checking()
        with torch.random.fork_rng(devices=[]), _Undrawn():
            network = build()
        self.load_into(network, prefix)
        return network.eval()

    def load_into(self, network: nn.Module, prefix: str = "") -> None:
        """With `prefix`, `network` is the part of the stored one whose names start so."""
        # Its digest has vouched for the file, which is mapped and so copied only once.
        stored = safetensors.torch.load_file(self.weights).items()
        try:
            network.load_state_dict(
                {k[len(prefix) :]: v for k, v in stored if k.startswith(prefix)}
            )
        except RuntimeError as error:
            raise InputError(
                f"The weights in {self.folder} do not fit {self.member.backbone} as it is now "
                f"defined. Restore the code or version that trained it. {str(error)[:300]}"
            ) from None

    def openvino_file(self, mode: str, convert: Callable[[], Any], *, export: bool) -> Path:
        """The OpenVINO file: exported, or else cached. If there is none, `convert` builds it."""
        cache = [] if export else [files.cache_folder() / "openvino"]
        backbone = self.member.backbone
        self.start_checking()
        key = files.digest(
            self.record["sha256"],
            self.member.model_dump(exclude={"name", "train_folds"}),
            parts.is_path(backbone) and parts.source_digest(backbone),
            _GRAPH_VERSION,
            telemetry.import_openvino().__version__,
        )
        for folder in (self.folder / "openvino", *cache):
            if (path := folder / f"{mode}-{key[:24]}.xml").exists():
                return path
        log.info("Converting %s to OpenVINO", self.name)
        write_openvino(convert(), path)
        return path

    def write_onnx(
        self,
        network: nn.Module,
        example: Tensor,
        *,
        input_name: str,
        output_name: str,
        metadata: Mapping[str, Any],
        stem: str = "model",
    ) -> Path:
        """Write `network` to onnx/`stem`.onnx, once ONNX Runtime has reproduced its output.

        `example` is a batch of inputs, and `metadata` is stored in the file.
        """
        log.info("Converting %s to ONNX", self.name)
        # Exporting at one batch size and verifying at another shows that it is dynamic.
        batch = torch.cat([example, example.flip(-1)])
        model = convert_to_onnx(network, batch, input_name, output_name, metadata)
        with torch.no_grad():
            self.prove(run_onnx(model, example), network(example), "onnx")
        path = self.folder / "onnx" / f"{stem}.onnx"
        with files.replacing(path) as temporary_path:
            temporary_path.write_bytes(model)
        return path

    def prove(self, got: np.ndarray, expected: Tensor, backend: str) -> None:
        """Refuse a back end whose logits for the stored example are not those of training."""
        self._checked.result()
        wanted = expected.numpy()
        error = np.abs(got - wanted).max() if got.shape == wanted.shape else np.inf
        if not error <= _TOLERANCE[backends.device(backend).type] * max(0.1, np.abs(wanted).max()):
            raise InputError(
                f"{self.folder} does not reproduce its stored example on {backend} (logits differ "
                f"by {error:.2g}). Restore any code of yours that it was trained with; otherwise "
                "delete its converted files, or try --backend torch."
            )

    def shipped(self, graph: Path | None) -> dict[str, Path]:
        """Its files and the OpenVINO file `graph`, by their place in the run folder."""
        place = self.folder.relative_to(self.run.path).as_posix()
        converted = [graph, graph.with_suffix(".bin")] if graph else []
        found = {f"{place}/{name}": self.weights.with_name(name) for name in FILES}
        return found | {f"{place}/openvino/{path.name}": path for path in converted}
