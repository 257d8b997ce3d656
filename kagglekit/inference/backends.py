"""Back ends: each turns a network into a function from a batch of images to its outputs."""

import copy
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from kagglekit import processes, telemetry, threads
from kagglekit.errors import InputError, unknown

NAMES = ("auto", "openvino", "torch")
# Every stream holds its own activations, so past this many, streams share the cores out.
_MAX_STREAMS = 4
_CHOOSING, _IN_FLIGHT = threading.Lock(), list[int]()

Engine = Callable[[Tensor], np.ndarray]
Key = TypeVar("Key")


def choose(name: str, also_openvino: Sequence[str] = ()) -> str:
    if name in also_openvino:
        return "openvino"
    if name not in NAMES:
        raise unknown("back end", name, [*NAMES, *also_openvino])
    return name if name != "auto" else "torch" if torch.cuda.is_available() else "openvino"


def devices(backend: str) -> list[torch.device]:
    """Every GPU, or the one of this process if a launcher started one for each."""
    if backend != "torch" or not torch.cuda.is_available():
        return [torch.device("cpu")]
    return [torch.device("cuda", card) for card in processes.cards()]


def device(backend: str) -> torch.device:
    """Where inputs are prepared."""
    return devices(backend)[0]


def streams(backend: str) -> int:
    """How many calls to keep in flight. Separate inputs scale better than threads in one."""
    return min(threads.cores(), _MAX_STREAMS) if backend != "torch" else len(devices(backend))


@contextmanager
def sharing_cores(backend: str) -> Iterator[None]:
    """Keep torch's threads, which spin while they wait, off the cores that OpenVINO is using."""
    before = torch.get_num_threads()
    torch.set_num_threads(before if backend == "torch" else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def load_engines(
    keys: Sequence[Key],
    backend: str,
    *,
    convert: Callable[[Key], object],
    load: Callable[[Key], Engine],
) -> dict[Key, Engine]:
    """Return `load(key)` for each of `keys`, compiled and verified in parallel.

    Importing OpenVINO and `convert(key)` change process-wide state, so they come first, serially.
    """
    if backend == "openvino":
        telemetry.import_openvino()
        for key in keys:
            convert(key)
    engines = threads.map_ahead(load, keys, workers=streams(backend), ahead=len(keys))
    return dict(zip(keys, engines, strict=True))


def torch_engine(network: nn.Module, *, small: bool = False) -> Engine:
    """Each GPU gets a copy. `small` says that a whole batch of images fits a CPU's cache."""
    first, *others = devices("torch")
    copies = [copy.deepcopy(network).to(other).eval() for other in others]
    networks, places = [network.to(first).eval(), *copies], [first, *others]

    @torch.inference_mode()
    def run(images: Tensor) -> np.ndarray:
        size = 1 if images.is_cpu and not small else len(images)
        with _least_busy(len(places)) as number:
            batches = images.to(places[number]).split(size)
            return torch.cat([networks[number](batch) for batch in batches]).cpu().numpy()

    return run


@contextmanager
def _least_busy(count: int) -> Iterator[int]:
    """The device with the fewest calls in flight, of whichever networks."""
    with _CHOOSING:
        number = min(range(count), key=_IN_FLIGHT.count)
        _IN_FLIGHT.append(number)
    try:
        yield number
    finally:
        with _CHOOSING:
            _IN_FLIGHT.remove(number)


def read_openvino(path: Path) -> Any:
    """Return the `openvino.Model` stored in `path`, or raise `InputError` if it is corrupt."""
    try:
        return telemetry.import_openvino().Core().read_model(path)
    except RuntimeError as error:
        raise InputError(f"{path} is damaged. Delete it, and it is made again.") from error


def openvino_engine(
    path: Path, usual_width: int | None = None, load_fallback: Callable[[], Engine] | None = None
) -> Engine:
    """Return an engine for the OpenVINO model in `path`.

    Args:
        usual_width: a model of dynamic width is compiled for this width alone, where more layers
            fuse, and for any width only when another comes.
        load_fallback: returns the engine for other widths, if the model's width is static.
    """
    lock = threading.Lock()

    @cache
    def get_engine(shape: tuple[int, ...] | None) -> Engine:
        model = read_openvino(path)
        if shape:
            model.reshape([1, *shape])
        elif usual_width and load_fallback and not model.is_dynamic():
            return load_fallback()
        return compile_openvino(model)

    def run(images: Tensor) -> np.ndarray:
        with lock:
            engine = get_engine(images.shape[1:] if images.shape[3] == usual_width else None)
        return engine(images)

    return run


def compile_openvino(model: Any) -> Engine:
    """Return an engine that runs `model` on the CPU in float32, and that threads may share."""
    count = streams("openvino")
    settings = {
        # Left alone, OpenVINO computes in bf16 on processors that have it.
        "INFERENCE_PRECISION_HINT": "f32",
        "NUM_STREAMS": count,
        "INFERENCE_NUM_THREADS": threads.cores(),
        "ENABLE_HYPER_THREADING": True,
        # Pinned, the streams of different models would queue for the same core.
        "ENABLE_CPU_PINNING": False,
    }
    compiled = telemetry.import_openvino().Core().compile_model(model, "CPU", settings)
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for _ in range(count):
        idle.put(compiled.create_infer_request())

    def run(images: Tensor) -> np.ndarray:
        request = idle.get()
        try:
            batches = (image.contiguous().numpy() for image in images.split(1))
            return np.concatenate([request.infer(batch, share_inputs=True)[0] for batch in batches])
        finally:
            idle.put(request)

    return run
