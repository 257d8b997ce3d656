"""Post-training int8 quantisation of an OpenVINO model's convolutions.

Activations are quantised asymmetrically per tensor, and weights symmetrically per output channel.
OpenVINO turns these FakeQuantize and dequantisation nodes into int8 kernels when it compiles.
NNCF does the same, but its upper bounds would downgrade packages on Kaggle and Colab.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kagglekit import telemetry

_ACTIVATION_LEVELS = 256
# 7 bits: without VNNI, as on many of Kaggle's processors, sums of 8-bit weights overflow.
_MAX_WEIGHT = 63


class ActivationStatistics(NamedTuple):
    """A tensor's minimum, maximum and mean by channel, each averaged over the calibration set."""

    minimum: float
    maximum: float
    channel_means: np.ndarray


def quantize_convolutions(model: Any, layers: Sequence[Any], images: Sequence[np.ndarray]) -> None:
    """Quantise the Convolution nodes `layers` of `model` in place, calibrated on `images`."""
    opset = telemetry.import_openvino().opset13
    activations = list(dict.fromkeys(layer.input_value(0) for layer in layers))
    statistics = _collect_statistics(model, activations, images)
    quantizers = {output: _build_quantizer(output, statistics[output]) for output in activations}
    # Inputs are looked up first, since quantising one layer rewires the next.
    for layer, activation in [(layer, layer.input_value(0)) for layer in layers]:
        weights = layer.input_value(1).get_node().get_data()
        scales = np.abs(weights).max((1, 2, 3), keepdims=True).clip(min=1e-12) / _MAX_WEIGHT
        integers = np.round(weights / scales).astype(np.int8)
        dequantized = opset.multiply(opset.convert(opset.constant(integers), np.float32), scales)
        layer.input(0).replace_source_output(quantizers[activation].output(0))
        layer.input(1).replace_source_output(dequantized.output(0))
        # Bias correction: rounding the weights shifts the mean of each output channel.
        shift = (weights - integers * scales).sum((2, 3)) @ statistics[activation].channel_means
        consumers = layer.output(0).get_target_inputs()
        corrected = opset.add(layer, shift.astype(np.float32).reshape(1, -1, 1, 1))
        for consumer in consumers:
            consumer.replace_source_output(corrected.output(0))
    model.validate_nodes_and_infer_types()


def _collect_statistics(
    model: Any, activations: Sequence[Any], images: Sequence[np.ndarray]
) -> dict[Any, ActivationStatistics]:
    openvino = telemetry.import_openvino()
    probe = openvino.Model(activations, model.get_parameters()).clone()
    probe.reshape(list(images[0].shape))
    compiled = openvino.Core().compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    samples: dict[Any, list[Any]] = {activation: [] for activation in activations}
    for image in images:
        outputs = compiled(image, share_outputs=True).to_tuple()
        for activation, values in zip(activations, outputs, strict=True):
            samples[activation].append((values.min(), values.max(), values.mean((0, 2, 3))))
    return {
        activation: ActivationStatistics(
            *(np.mean(column, 0) for column in zip(*rows, strict=True))
        )
        for activation, rows in samples.items()
    }


def _build_quantizer(activation: Any, statistics: ActivationStatistics) -> Any:
    """Return a FakeQuantize node whose range has zero exactly on a level, as padding needs."""
    minimum, maximum = min(statistics.minimum, 0.0), max(statistics.maximum, 1e-6)
    step = (maximum - minimum) / (_ACTIVATION_LEVELS - 1)
    low = np.float32(round(minimum / step) * step)
    high = np.float32(low + (_ACTIVATION_LEVELS - 1) * step)
    opset = telemetry.import_openvino().opset13
    return opset.fake_quantize(activation, low, high, low, high, _ACTIVATION_LEVELS)
