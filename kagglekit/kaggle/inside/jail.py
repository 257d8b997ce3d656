"""Run a command with no network, seeing only `root` and some read-only folders. Linux only.

    python jail.py ROOT VISIBLE.json COMMAND...

A user namespace makes this possible without being root. It imitates Kaggle, and is not a defence
against a hostile notebook.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import sys
from pathlib import Path

_NEW_USER, _NEW_MOUNTS, _NEW_NETWORK = 0x10000000, 0x20000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
# nosuid, nodev and noexec, which a remount must repeat.
_LOCKED = 2 | 4 | 8
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/nix")
_KERNEL = ("/dev", "/proc", "/sys")
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: object) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{os.strerror(ctypes.get_errno())}: {what}")


def _mount(source: Path, target: Path, flags: int) -> None:
    _check(_libc.mount(bytes(source), bytes(target), None, ctypes.c_ulong(flags), None), target)


def _bind(source: Path, target: Path, *, writable: bool = False) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.mkdir(exist_ok=True)
    else:
        target.touch()
    _mount(source, target, _BIND | _RECURSIVE)
    if not writable:
        _mount(source, target, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(target).f_flag & _LOCKED)


def main(root: Path, visible: list[str], command: list[str]) -> None:
    maps = {"setgroups": "deny", "uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    _check(_libc.unshare(_NEW_USER | _NEW_MOUNTS | _NEW_NETWORK), "unshare")
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    _mount(Path("/"), Path("/"), _RECURSIVE | _PRIVATE)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    bound: set[Path] = set()
    for path in sorted(Path(each) for each in {*_SYSTEM, *_KERNEL, *visible}):
        if path.exists() and bound.isdisjoint(path.parents):
            _bind(path, root / path.relative_to("/"), writable=str(path) in _KERNEL)
            bound.add(path)
    _bind(root / "kaggle/input", root / "kaggle/input")
    os.chroot(root)
    os.chdir("/kaggle/working")
    os.execv(command[0], command)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text()), sys.argv[3:])
