"""Run vLLM or llm-compressor in a process of its own, which may be in another environment.

Each needs other versions of torch and transformers than training does. Ending the process is also
the one sure way to get a GPU's memory back.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from kagglekit.errors import InputError
from kagglekit.kaggle import separate

_PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
}
_USUAL = {"VLLM_WORKER_MULTIPROC_METHOD": "spawn", "GLOO_SOCKET_IFNAME": "lo"}
_SECONDS_TO_STOP = 30


class Worker:
    """`workers/NAME_worker.py`. It answers each line of JSON with one."""

    def __init__(self, name: str) -> None:
        python = separate.python(name) if separate.exists(name) else Path(sys.executable)
        script = Path(__file__).with_name("workers") / f"{name}_worker.py"
        environment = _USUAL | os.environ | _PRIVATE
        if python != Path(sys.executable):
            environment.pop("PYTHONPATH", None)
        self._name, self._log = name, tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process: Any = subprocess.Popen(
                [python, script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=environment,
                text=True,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"Cannot run {python}: {error.strerror}. {self._cure}") from None

    @property
    def _cure(self) -> str:
        return (
            f"Install kagglekit[{self._name}], or set {separate.variable(self._name)} to the "
            "Python of an environment that has it."
        )

    def ask(self, request: dict[str, Any]) -> Any:
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(request), file=self._process.stdin, flush=True)
            if answer := self._process.stdout.readline():
                return json.loads(answer)
            self._process.wait()
            self._log.seek(0)
            lines = self._log.read().decode(errors="replace").strip().splitlines() or ["no message"]
            if lines[-1].startswith("ModuleNotFoundError"):
                raise InputError(f"{lines[-1].partition(': ')[2]}. {self._cure}")
            # vLLM's last words only point to an error in one of its own processes.
            causes = dict.fromkeys(line[:300] for line in lines if "Error: " in line)
            raise InputError("\n".join([f"{self._name} failed:", *(list(causes) or lines)[-5:]]))
        except BaseException:
            self.close(patient=False)
            raise

    def close(self, *, patient: bool = True) -> None:
        if self._log.closed:
            return
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_STOP * patient)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._process.stdout.close()
        self._log.close()
