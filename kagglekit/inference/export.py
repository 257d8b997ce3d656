"""Capture a network with `torch.export`, and convert the result to OpenVINO IR or ONNX.

`torch.export` patches `nn.Module` for the whole process while it runs. No other thread may call
a module during a conversion.
"""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kagglekit import files, telemetry
from kagglekit.errors import InputError


@contextmanager
def _report_failure(target: str) -> Iterator[None]:
    """Turn a converter's exception, of whichever of their many types, into an `InputError`."""
    try:
        with warnings.catch_warnings():
            # `nn.GRU` reassigns its list of weights in every forward pass, which is harmless.
            warnings.filterwarnings("ignore", r"The tensor attributes? \S+\._flat_weights")
            yield
    except Exception as error:
        reason = " ".join(str(error).split())[:400]
        raise InputError(
            f"Cannot convert this network to {target} ({reason}). Predict with --backend torch."
        ) from error


@torch.no_grad()
def _capture_program(
    network: nn.Module, example: Tensor, *, dynamic_batch: bool = False
) -> torch.export.ExportedProgram:
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) if dynamic_batch else None
    return torch.export.export(network.eval(), (example,), dynamic_shapes=dynamic_shapes)


def convert_to_openvino(network: nn.Module, example: Tensor, *, dynamic_width: bool = False) -> Any:
    """Return `network` as a float32 `openvino.Model` whose input has the shape of `example`.

    With `dynamic_width`, the input's last axis is left free. Exporting with a symbolic width takes
    minutes, so the graph is still captured at the example's: check it with `supports_width`.

    Raises:
        InputError: if torch cannot export the network, or OpenVINO lacks one of its operators.
    """
    openvino = telemetry.import_openvino()
    from openvino._offline_transformations import apply_moc_transformations
    from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder

    with _report_failure("OpenVINO"):
        program = _capture_program(network, example)
        if any(program.graph_module.children()):
            # OpenVINO binds the wrong weights inside autocast and no_grad subgraphs.
            program = program.run_decompositions({})
        # Unlike convert_model, the front end sends no telemetry, whoever imported OpenVINO.
        front_end = openvino.frontend.FrontEndManager().load_by_framework("pytorch")
        decoder = TorchFXPythonDecoder.from_exported_program(program)
        model = front_end.convert(front_end.load(decoder))
        model.reshape([*example.shape[:-1], -1 if dynamic_width else example.shape[-1]])
    # Norms and constants are folded once here, which halves the time to compile.
    apply_moc_transformations(model, cf=True)
    return model


def supports_width(model: Any, width: int) -> bool:
    """Return whether the OpenVINO `model` is valid for inputs whose last axis is `width` long."""
    *leading_sizes, _ = model.input().partial_shape
    try:
        model.clone().reshape([*(size.get_length() for size in leading_sizes), width])
    except RuntimeError:
        return False
    return True


def write_openvino(model: Any, path: Path) -> None:
    """Write `model` to `path` (.xml), and its weights beside it (.bin)."""
    # The .xml appears last, so it marks a complete model.
    with files.replacing(path) as graph, files.replacing(path.with_suffix(".bin")) as weights:
        telemetry.import_openvino().serialize(model, graph, weights)


def convert_to_onnx(
    network: nn.Module,
    example: Tensor,
    input_name: str,
    output_name: str,
    metadata: Mapping[str, Any],
) -> bytes:
    """Return `network` as a serialised ONNX model with a dynamic batch size.

    Args:
        example: an input with a batch size of at least 2, since torch specialises on 1.
        metadata: stored in the model's `metadata_props`, each value as JSON.

    Raises:
        InputError: if torch cannot export the network, or ONNX lacks one of its operators.
    """
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass
    from onnxscript import optimizer

    # The exporter logs a warning for every optional package that is absent.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with _report_failure("ONNX"):
        program = _capture_program(network, example, dynamic_batch=True)
        onnx_program = torch.onnx.export(
            program,
            input_names=[input_name],
            output_names=[output_name],
            optimize=False,  # It drops the addition of any constant under 1e-8, such as a floor.
            verbose=False,
        )
    assert onnx_program is not None
    optimizer.fold_constants(onnx_program.model)
    optimizer.remove_unused_nodes(onnx_program.model)
    # Nodes carry stack traces, with the paths of this machine.
    ClearMetadataAndDocStringPass()(onnx_program.model)
    for key, value in metadata.items():
        onnx_program.model.metadata_props[key] = json.dumps(value)
    return bytes(onnx_program.model_proto.SerializeToString())


def run_onnx(model: bytes, inputs: Tensor) -> np.ndarray:
    """Return the output of a serialised ONNX `model`, computed by ONNX Runtime on the CPU."""
    onnxruntime = telemetry.import_onnxruntime()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (output,) = session.run(None, {session.get_inputs()[0].name: inputs.contiguous().numpy()})
    return np.asarray(output)
