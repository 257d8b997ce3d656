"""Quantise an OpenVINO network to int8, and measure what that costs and gains."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from kagglekit import telemetry
from kagglekit.inference import backends, quantization
from kagglekit.inference.export import supports_width, write_openvino

# The shares of a network's layers, from its input on, to try leaving in float. The first layers
# have a few channels far larger than the rest, and lose most.
FLOAT_SHARES = (0.05, 0.15, 0.3, 0.5)
# Anything less is within the noise of a timing.
LEAST_GAIN = 1.1
_MIN_TIMINGS, _MIN_TIMING_SECONDS = 4, 0.5


def quantise(source: Path, images: Sequence[np.ndarray], float_share: float, path: Path) -> bool:
    """Write the network `source` to `path`, calibrated on `images`. False if no layer suits.

    Only full convolutions over maps become int8. So the head and the gates stay in float, as do
    depthwise layers, which lose much and gain little.
    """
    model = backends.read_openvino(source)
    layers = [op for op in model.get_ordered_ops() if _is_over_maps(op)]
    layers = layers[math.ceil(float_share * len(layers)) :]
    if not layers or not supports_width(model, images[0].shape[3]):
        return False
    quantization.quantize_convolutions(model, layers, images)
    write_openvino(model, path)
    return True


def _is_over_maps(op: Any) -> bool:
    if op.get_type_name() != "Convolution":
        return False
    if op.input_value(1).get_node().get_type_name() != "Constant":
        return False
    shape = op.get_input_partial_shape(0)
    return len(shape) == 4 and (shape[2].is_dynamic or shape[2].get_length() > 1)


def auc_loss(exact: np.ndarray, rounded: np.ndarray) -> float:
    """The macro AUC that `rounded` probabilities (rows, classes) are expected to lose, with no
    labels to ask.

    For normal scores, a correlation r with the exact logits takes an AUC of Phi(z) to Phi(r z).
    That costs most at z = 1, which is assumed.
    """
    from scipy.special import logit, ndtr

    a, b = (logit(np.clip(each.astype(float), 1e-7, 1 - 1e-7)) for each in (exact, rounded))
    a, b = a - a.mean(0), b - b.mean(0)
    lengths = np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0)
    # A class that both score alike in every row has lost nothing.
    flat = (a == b).all(0).astype(float)
    correlation = np.divide((a * b).sum(0), lengths, out=flat, where=lengths > 0)
    return max(0.0, float((ndtr(1) - ndtr(correlation)).mean()))


def gain(exact: backends.Engine, rounded: backends.Engine, images: Tensor) -> float:
    """How many times as fast `rounded` is here. They take turns, and the best of each counts."""
    timings: list[tuple[float, float]] = []
    while len(timings) < _MIN_TIMINGS or np.sum(timings) < _MIN_TIMING_SECONDS:
        timings.append((_time_call(exact, images), _time_call(rounded, images)))
    return float(np.divide(*np.min(timings, 0)))


def _time_call(engine: backends.Engine, images: Tensor) -> float:
    start = time.perf_counter()
    engine(images)
    return time.perf_counter() - start


def processor() -> str:
    core = telemetry.import_openvino().Core()
    kinds = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return f"{core.get_property('CPU', 'FULL_DEVICE_NAME').strip()} ({', '.join(kinds)})"
