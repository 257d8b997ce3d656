"""Kaggle's official client: authentication, complete uploads and retries."""

import logging
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import requests

from kagglekit.errors import InputError
from kagglekit.kaggle import manifest

log = logging.getLogger(__name__)
MAX_ATTEMPTS = 5
BACKOFF_SECONDS = 5.0
_CONNECTION_ERRORS = (
    ConnectionError,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)
T = TypeVar("T")


def authenticate() -> Any:
    """Return an authenticated `KaggleApi`, or None if there are no credentials.

    Raises:
        InputError: if Kaggle cannot be reached to check them.
    """
    try:
        return retry(_create_client)
    except SystemExit:
        return None
    except NameError as error:
        # Without credentials the client calls the builtin `exit`, which IPython removes.
        if error.name != "exit":
            raise
        return None
    except OSError as error:
        raise InputError(f"Cannot sign in to Kaggle: {error}") from None


def _create_client() -> Any:
    # Importing the package authenticates too, so it is done late.
    from kaggle.api.kaggle_api_extended import KaggleApi

    class StrictUploadApi(KaggleApi):
        def upload_files(
            self, request: Any, resources: Any, directory: str, *args: Any, **kwargs: Any
        ) -> None:
            """Raise a retriable error if a file fails, before the dataset's version is created.

            Before 2.2.5 the client only prints the failure, and goes on without that file.
            """
            try:
                super().upload_files(request, resources, directory, *args, **kwargs)
            except ValueError as error:
                raise ConnectionError(error) from error
            paths = [manifest.NAME, *manifest.read(Path(directory))["files"]]
            expected_count = len({path.partition("/")[0] for path in paths})
            if len(request.files) < expected_count:
                raise ConnectionError(
                    f"Upload unsuccessful: {len(request.files)} of {expected_count} files arrived"
                )

    api = StrictUploadApi()
    api.authenticate()
    return api


def get_status_code(error: OSError) -> int | None:
    """Return the HTTP status of an error that `requests` raised, or None if it has none."""
    return getattr(getattr(error, "response", None), "status_code", None)


def retry(call: Callable[[], T], *, also_on: Collection[int] = ()) -> T:
    """Return `call()`, retried with exponential backoff on 429, 5xx and connection errors.

    `also_on` lists further HTTP statuses to retry. The last attempt's error is raised.
    """
    for attempt in range(MAX_ATTEMPTS - 1):
        try:
            return call()
        except OSError as error:
            status = get_status_code(error) or 0
            is_transient = status == 429 or status >= 500 or isinstance(error, _CONNECTION_ERRORS)
            if not is_transient and status not in also_on:
                raise
            log.warning("Retrying after an error from Kaggle: %s", error)
            time.sleep(BACKOFF_SECONDS * 2**attempt)
    return call()
