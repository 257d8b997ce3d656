"""Import dependencies with their telemetry disabled."""

import importlib
import os
import sys
import threading
from types import ModuleType

_OPENVINO_TELEMETRY = "openvino_telemetry"
_IMPORT_LOCK = threading.Lock()


def import_openvino() -> ModuleType:
    """Return the `openvino` module. Threads may call this concurrently.

    OpenVINO sends a usage event on import, unless its telemetry package fails to import.
    """
    with _IMPORT_LOCK:
        if "openvino" in sys.modules or _OPENVINO_TELEMETRY in sys.modules:
            return importlib.import_module("openvino")
        sys.modules[_OPENVINO_TELEMETRY] = None  # type: ignore[assignment]
        try:
            return importlib.import_module("openvino")
        finally:
            del sys.modules[_OPENVINO_TELEMETRY]


def import_onnxruntime() -> ModuleType:
    """Return the `onnxruntime` module, which reads its opt-out variable when it initialises."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")
