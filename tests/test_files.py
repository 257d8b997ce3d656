"""Files appear whole or not at all, whatever happens to the disk or the writer."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from mishaps import room_for
from support import contents

import kagglekit as kk
from kagglekit import files, telemetry
from kagglekit.inference import export

WRITERS = {
    "a.ogg": lambda path: kk.audio.write(path, np.random.default_rng(0).random(9000), 8000),
    "a.pt": lambda path: torch.save(torch.ones(999), path),
    "a.txt": lambda path: path.write_text("a" * 999),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("share", [0.1, 0.99])
def test_a_full_disk_keeps_the_old_file(tmp_path, name, share):
    WRITERS[name](path := tmp_path / name)
    before = contents(tmp_path)
    with (
        pytest.raises(kk.InputError, match=rf"Cannot write \S+{name}: .* Free space"),
        room_for(int(share * len(before[name]))),
        files.replacing(path) as partial,
    ):
        WRITERS[name](partial)
    assert contents(tmp_path) == before


def test_a_full_disk_is_known_after_openvino_has_made_room(tmp_path, monkeypatch):
    serialize = telemetry.import_openvino().serialize

    def cramped(*arguments):
        with room_for(100):
            serialize(*arguments)

    monkeypatch.setattr(telemetry.import_openvino(), "serialize", cramped)
    model = export.convert_to_openvino(torch.nn.Conv2d(1, 4, 3), torch.zeros(1, 1, 9, 9))
    with pytest.raises(kk.InputError, match="Free space"):
        export.write_openvino(model, tmp_path / "a.xml")
    assert contents(tmp_path) == {}


def test_other_failures_are_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(ZeroDivisionError), files.new_folder(tmp_path / "a") as partial:
        (partial / "b").write_text(str(1 / 0))
    assert list(tmp_path.iterdir()) == []


def test_any_command_explains_a_full_disk(command, monkeypatch):
    def fail(run):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "elsewhere")

    monkeypatch.setattr(kk.report, "write", fail)
    code, _, error = command("report", "run")
    assert code == 2 and "Cannot write elsewhere" in error and "Free space" in error


def test_the_next_writer_clears_up_after_a_killed_one_but_not_a_living_one(tmp_path):
    code = """import sys, pathlib, kagglekit.files as files
with files.new_folder(pathlib.Path(sys.argv[1])) as partial:
    (partial / "half").touch()
    print(flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = []
    for name in ("living", "killed"):
        writers.append(subprocess.Popen([sys.executable, "-c", code, tmp_path / name], **pipes))
        writers[-1].stdout.readline()
    writers[1].kill()
    writers[1].communicate()
    files.write_text(tmp_path / "next", "")
    writers[0].communicate()
    assert contents(tmp_path).keys() == {"living/half", "next"}


def test_of_two_who_make_one_folder_the_first_to_finish_wins(tmp_path):
    with files.new_folder(tmp_path / "a") as slow:
        (slow / "slow").touch()
        with files.new_folder(tmp_path / "a") as quick:
            (quick / "quick").touch()
    assert contents(tmp_path).keys() == {"a/quick"}
    with pytest.raises(OSError, match="not empty"), files.new_folder(tmp_path / "a"):
        pass
