"""Where there is no jail: keep Python code, at least, off the network and out of the inputs."""

import errno
import os
import sys
from typing import Any

_INPUTS = os.path.join(os.environ["KAGGLEKIT_ROOT"], "kaggle", "input", "")  # noqa: PTH118
_LOCAL = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0")
# For each event, the arguments that name what it changes.
_CHANGES = {
    "os.chmod": (0,),
    "os.link": (1,),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "shutil.rmtree": (0,),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    places = _CHANGES.get(event, ())
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        places = (0,)
    for path in (arguments[place] for place in places if not isinstance(arguments[place], int)):
        # Not resolved: an input is a link to the user's own file.
        if os.path.abspath(os.fsdecode(path)).startswith(_INPUTS):  # noqa: PTH100
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)
    host = None
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in _LOCAL:
        raise OSError(errno.ENETUNREACH, f"{os.strerror(errno.ENETUNREACH)}: {host}")


sys.addaudithook(_audit)
