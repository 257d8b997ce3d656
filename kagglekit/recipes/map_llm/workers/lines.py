"""The worker's end of the conversation."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any


def answer(handle: Callable[[dict[str, Any]], Any]) -> None:
    # Libraries print as they please, so the real standard output is kept from them.
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        for line in sys.stdin:
            print(json.dumps(handle(json.loads(line))), file=answers, flush=True)
