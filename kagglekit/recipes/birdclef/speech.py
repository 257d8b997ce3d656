"""Find human speech, such as a recordist's announcements, with silero-vad."""

from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from pathlib import Path

import numpy as np
import torch

from kagglekit import audio, files, telemetry

_RATE = 16000
# A pause between words, or a word's faint edges, are no bird either.
_OPTIONS = {"min_silence_duration_ms": 1000, "speech_pad_ms": 200}
_SHORTEST_REST = 1.0

Stretch = tuple[float, float]


@cache
def _load_detector() -> Callable[[np.ndarray], list[dict[str, int]]]:
    """Return silero-vad's ONNX model, as a function from a waveform to sample intervals."""
    telemetry.import_onnxruntime()
    # Importing silero-vad drops torch to one thread, which would stay so for training.
    thread_count = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(thread_count)
    model = silero_vad.load_silero_vad(sequence=True, sampling_rate=_RATE)
    detect = silero_vad.get_speech_timestamps_sequence
    return partial(detect, model=model, sampling_rate=_RATE, **_OPTIONS)


def find_speech(path: Path) -> list[Stretch]:
    """The (start, end) of each stretch of speech, in seconds. The answer is cached on disk."""
    key = files.digest(files.digest_file(path), metadata.version("silero-vad"), _OPTIONS)
    cached = files.cache_folder() / "speech" / f"{key}.json"
    if not cached.exists():
        found = _load_detector()(audio.load(path, _RATE))
        files.write_json(cached, [(each["start"] / _RATE, each["end"] / _RATE) for each in found])
    return [(start, end) for start, end in files.read_json(cached)]


def without(speech: list[Stretch], seconds: float) -> list[Stretch]:
    """The rest of a recording; or all of it if next to nothing is left, as its label says."""
    edges = [0.0, *(edge for stretch in speech for edge in stretch), seconds]
    rest = [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if b - a >= _SHORTEST_REST]
    return rest or [(0.0, seconds)]
