"""Upload a bundle through Kaggle's official client."""

import io
import logging
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from kagglekit import files
from kagglekit.errors import InputError, some
from kagglekit.kaggle import manifest
from kagglekit.kaggle.bundled import Bundle
from kagglekit.kaggle.client import authenticate, get_status_code, retry

log = logging.getLogger(__name__)
POLL_SECONDS, PATIENCE_SECONDS = 5.0, 3600.0
_STALE_POLLS = 24
_PAGE_SIZE = 200


def push(bundle: Bundle, *, dry_run: bool, force: bool) -> list[str]:
    kernel = bundle.kernel["id"]
    last = f"{kernel}: push the notebook, which starts its commit run"
    # The client prints addresses and advice, whatever it is told.
    with redirect_stdout(io.StringIO()):
        if not (api := authenticate()):
            if dry_run:
                unknown = "create or update (not signed in, so not compared)"
                return [*(f"{name}: {unknown}" for name, _ in bundle.datasets.values()), last]
            raise InputError(
                "Not signed in to Kaggle. Run `kaggle auth login`, or set KAGGLE_API_TOKEN."
            )
        user = api.config_values["username"]
        if user.lower() != kernel.partition("/")[0].lower():
            raise InputError(f"You are signed in as {user}. Bundle again with --owner {user}.")
        try:
            datasets = [
                _Dataset(api, bundle.path, role, *bundle.datasets[role]) for role in bundle.datasets
            ]
            # Every refusal comes before the first upload.
            plan = {dataset: dataset.plan(force=force, wait=not dry_run) for dataset in datasets}
            steps = [f"{dataset.name}: {action}" for dataset, action in plan.items()]
            if dry_run:
                return [*steps, last]
            changed = [dataset for dataset, action in plan.items() if not action.startswith("skip")]
            for dataset in changed:
                dataset.upload(new=plan[dataset] == "create")
            for dataset in changed:
                dataset.wait_until_complete()
            return [*steps, f"{kernel}: pushed, and running at {_push_notebook(api, bundle)}"]
        except InputError:
            raise
        except (OSError, ValueError) as error:  # The errors of requests are OSErrors.
            raise InputError(
                f"Kaggle's client failed: {error}. Push again: what has arrived is skipped."
            ) from None


class _Dataset:
    def __init__(self, api: Any, bundle: Path, role: str, name: str, digest: str) -> None:
        self.api, self.role, self.name, self.digest = api, role, name, digest
        self.folder, self._had_failed = bundle / role, False

    def _status(self) -> str | None:
        """None if there is no such dataset, which Kaggle also reports as forbidden."""
        try:
            return str(retry(lambda: self.api.dataset_status(self.name)))
        except OSError as error:
            if get_status_code(error) in (403, 404):
                return None
            raise

    def _manifest(self) -> tuple[str | None, bool]:
        """The hash of the manifest that Kaggle serves now, and whether kagglekit wrote it."""
        with tempfile.TemporaryDirectory() as scratch:
            try:
                download = self.api.dataset_download_file
                retry(partial(download, self.name, manifest.NAME, scratch, force=True))
            except OSError as error:
                if get_status_code(error) == 404:
                    return None, False
                raise
            (path,) = Path(scratch).iterdir()
            return files.digest_file(path), path.read_bytes().startswith(b'{\n  "kagglekit"')

    def _is_private(self) -> bool:
        from kagglesdk.datasets.types.dataset_api_service import ApiGetDatasetRequest

        request = ApiGetDatasetRequest()
        request.owner_slug, request.dataset_slug = self.name.split("/")
        with self.api.build_kaggle_client() as client:
            get_dataset = client.datasets.dataset_api_client.get_dataset
            return bool(retry(lambda: get_dataset(request)).is_private)

    def _find_missing_files(self) -> list[str]:
        """Return the local files that the version which Kaggle serves does not list."""
        missing = {manifest.NAME, *manifest.read(self.folder)["files"]}
        page_token = None
        while True:
            page = retry(partial(self.api.dataset_list_files, self.name, page_token, _PAGE_SIZE))
            if page.error_message:
                raise InputError(f"Kaggle cannot list {self.name}: {page.error_message}")
            missing -= {file.name for file in page.dataset_files or []}
            if not (page_token := page.next_page_token):
                return sorted(missing)

    def _pause(self, since: float) -> None:
        if time.monotonic() - since > PATIENCE_SECONDS:
            raise InputError(
                f"Kaggle has not finished processing {self.name}, so the notebook was not pushed. "
                "Look at the dataset's page, then push again."
            )
        time.sleep(POLL_SECONDS)

    def plan(self, *, force: bool, wait: bool) -> str:
        since = time.monotonic()
        while (status := self._status()) not in (None, "ready", "failed", "deleted"):
            if not wait:
                return "wait for the version that is being processed, then compare"
            self._pause(since)
        if status in (None, "deleted"):
            return "create"
        (digest, ours), self._had_failed = self._manifest(), status == "failed"
        is_current = digest == self.digest and status == "ready"
        if is_current and not force and not self._find_missing_files():
            return "skip, unchanged"
        # A first version that failed has no files to lose.
        if not ours and not (self._had_failed and digest is None):
            raise InputError(
                f"{self.name} is on Kaggle and kagglekit did not make it. A new version would "
                "replace its files. Bundle with another --name."
            )
        if self.role != "library" and not self._is_private():
            raise InputError(
                f"{self.name} is public, as a new version would be. Bundle with another --name."
            )
        return "add a version"

    def upload(self, *, new: bool) -> None:
        log.info("Uploading %s", self.name)
        # The client skips subfolders unless it may zip them. Kaggle unpacks them again.
        options = {"dir_mode": "zip", "convert_to_csv": False}
        if new:
            send = partial(self.api.dataset_create_new, str(self.folder), public=False, **options)
        else:
            notes = f"kagglekit {self.digest[:12]}"
            send = partial(self.api.dataset_create_version, str(self.folder), notes, **options)
        # A version is refused with 403 while the last one is still being processed.
        answer = retry(send, also_on=() if new else (403,))
        # A refusal is an answer, not an exception.
        if answer.error or str(answer.status).lower() != "ok":
            raise InputError(f"Kaggle refused {self.name}: {answer.error or answer.status}")

    def wait_until_complete(self) -> None:
        """For a while the status is still the previous version's. The manifest tells."""
        log.info("Waiting for Kaggle to process %s", self.name)
        since = time.monotonic()
        incomplete_polls = 0
        for polls in count(1):
            self._pause(since)
            status = self._status()
            self._had_failed &= status == "failed" and polls < _STALE_POLLS
            if status == "failed" and not self._had_failed:
                raise InputError(f"Kaggle could not process {self.name}. Its page says why.")
            if status != "ready" or self._manifest()[0] != self.digest:
                continue
            if not (missing := self._find_missing_files()):
                return
            # The previous version may have the same manifest, and lack files.
            incomplete_polls += 1
            if incomplete_polls == _STALE_POLLS:
                raise InputError(
                    f"Kaggle's copy of {self.name} lacks {some(missing)}, so the notebook was not "
                    "pushed. Push again."
                )


def _push_notebook(api: Any, bundle: Bundle) -> str:
    answer = retry(lambda: api.kernels_push(str(bundle.path / "notebook")))
    if answer.error:
        raise InputError(f"Kaggle refused the notebook: {answer.error}")
    kinds = ("dataset", "competition", "model")
    if lost := [
        name for kind in kinds for name in getattr(answer, f"invalid_{kind}_sources") or []
    ]:
        raise InputError(
            f"Kaggle took the notebook without {some(lost)}. Check the name, accept the "
            "competition's rules, and push again."
        )
    return str(answer.url)
