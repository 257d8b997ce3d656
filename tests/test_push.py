"""Kaggle's real client, against a stand-in on loopback. Nothing here reaches Kaggle."""

import builtins
import json
import socket
import tempfile
import threading

import pytest
from kaggle_stand_in import Dataset, Kaggle
from kagglesdk import kaggle_env
from support import contents

import kagglekit as kk
from kagglekit.kaggle import client, push

NAMES = ["me/kagglekit-library", "me/kagglekit-mine-wheels", "me/kagglekit-mine-models"]


@pytest.fixture(autouse=True)
def kaggle(tmp_path, monkeypatch):
    server, resolve = Kaggle(), socket.getaddrinfo

    def only_the_stand_in(host, port, *rest, **options):
        assert (host, port) == server.server_address
        return resolve(host, port, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_stand_in)
    for environment in kaggle_env.KaggleEnv:
        monkeypatch.setitem(kaggle_env._env_to_endpoint, environment, server.url)
    variables = {"HOME": tmp_path, "KAGGLE_CONFIG_DIR": tmp_path, "no_proxy": "*"}
    for name, value in (variables | {"KAGGLE_USERNAME": "Me", "KAGGLE_KEY": "none"}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(client, "BACKOFF_SECONDS", 0)
    monkeypatch.setattr(push, "POLL_SECONDS", 0)
    monkeypatch.setattr(push, "PATIENCE_SECONDS", 20)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def made(bundle, tmp_path):
    def call(weights="first"):
        (tmp_path / "net").mkdir(exist_ok=True)
        (tmp_path / "net/weights.pt").write_text(weights)
        return bundle(cells=["1"], files=tmp_path / "net")

    return call


def assert_arrived(kaggle, bundle):
    """The last notebook was pushed when its datasets were as they are here."""
    request, attached = kaggle.notebooks[-1]
    for role, (name, _) in bundle.datasets.items():
        local = contents(bundle.path / role)
        del local["dataset-metadata.json"]
        assert attached[name] == local and kaggle.datasets[name].private is True
    assert (request["isPrivate"], request.get("enableInternet", False)) == (True, False)
    assert request["competitionDataSources"] == ["a-contest"]
    assert bundle.datasets["models"][1] in json.loads(request["text"])["cells"][0]["source"]


def test_create_then_skip_then_version(kaggle, made, command):
    first = made()
    code, printed, _ = command("push", first.path, "--dry-run")
    assert (code, printed.splitlines()[:3]) == (0, [f"{name}: create" for name in NAMES])
    assert kaggle.blobs == kaggle.notebooks == []
    assert "me/kagglekit-mine: pushed" in command("push", first.path)[1]
    assert_arrived(kaggle, first)
    assert kk.push(made())[:3] == [f"{name}: skip, unchanged" for name in NAMES]
    second = made("second")
    assert kk.push(second, dry_run=True)[2] == f"{NAMES[2]}: add a version"
    kk.push(second)
    assert_arrived(kaggle, second)
    assert kaggle.changes == [*NAMES, NAMES[2]] and len(kaggle.notebooks) == 3
    kk.push(second, force=True)
    assert kaggle.changes[4:] == NAMES


def test_a_version_waits_for_the_one_before(kaggle, made):
    kk.push(made())
    busy = kaggle.datasets[NAMES[2]]
    busy.pending, busy.polls, busy.status = dict(busy.files), 3, "BLOBS_RECEIVED"
    kaggle.faults["CreateDatasetVersion"] = [(403, {})] * 2
    kk.push(second := made("second"))
    assert_arrived(kaggle, second)


@pytest.mark.parametrize(
    ("method", "answer", "message"),
    [
        ("CreateDataset", (200, {"status": "Error", "error": "Title in use"}), "Title in use"),
        ("CreateDataset", (400, {}), "400"),
        ("GetDatasetStatus", (401, {}), "401"),
        ("SaveKernel", (200, {"error": "No quota"}), "refused the notebook: No quota"),
        ("SaveKernel", (200, {"invalidCompetitionSources": ["a-contest"]}), "without a-contest"),
    ],
)
def test_a_refusal_is_an_error_and_pushing_again_recovers(kaggle, made, method, answer, message):
    kaggle.faults[method] = [answer]
    with pytest.raises(kk.InputError, match=message):
        kk.push(made())
    assert kaggle.notebooks == []
    kk.push(bundle := made())
    assert_arrived(kaggle, bundle)
    assert kaggle.changes == NAMES


def test_no_notebook_follows_a_dataset_that_failed_or_hangs(kaggle, made, monkeypatch):
    kaggle.outcome = "FAILED"
    with pytest.raises(kk.InputError, match="could not process me/kagglekit-library"):
        kk.push(made())
    kaggle.outcome = "READY"
    with monkeypatch.context() as patch, pytest.raises(kk.InputError, match="not finished"):
        patch.setattr(push, "PATIENCE_SECONDS", -1)
        kk.push(made())
    assert kaggle.notebooks == []
    kk.push(bundle := made())
    assert_arrived(kaggle, bundle)


@pytest.mark.parametrize(
    ("there", "message"),
    [
        (Dataset({"precious.csv": b""}), "did not make it"),
        (Dataset({"manifest.json": b"{}"}), "did not make it"),
        (Dataset({"manifest.json": b'{\n  "kagglekit": 1}'}, private=False), "is public"),
    ],
)
def test_nothing_is_overwritten_or_published(kaggle, made, there, message):
    kaggle.datasets[NAMES[2]] = there
    with pytest.raises(kk.InputError, match=message):
        kk.push(made(), force=True)
    assert kaggle.blobs == []


def test_credentials_must_be_the_owners(kaggle, made, command, monkeypatch):
    bundle = made()
    monkeypatch.setenv("KAGGLE_USERNAME", "you")
    with pytest.raises(kk.InputError, match="--owner you"):
        kk.push(bundle)
    for name in ("KAGGLE_USERNAME", "KAGGLE_KEY"):
        monkeypatch.delenv(name)
    code, printed, error = command("push", bundle.path)
    assert (code, printed) == (2, "") and "Not signed in" in error
    assert command("push", bundle.path, "--dry-run")[1].count("not signed in") == 3
    assert kaggle.blobs == []


def test_missing_credentials_raise_in_ipython(made, monkeypatch):
    bundle = made()
    for name in ("KAGGLE_USERNAME", "KAGGLE_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.delattr(builtins, "exit")
    with pytest.raises(kk.InputError, match="Not signed in"):
        kk.push(bundle)


@pytest.mark.parametrize("status", [429, 500, 503, None])
def test_transient_errors_are_retried(kaggle, made, status):
    kk.push(made())
    methods = [
        "GetDatasetStatus",
        "DownloadDataset",
        "GetDataset",
        "ListDatasetFiles",
        "SaveKernel",
    ]
    # The client itself retries these two on some errors, with real delays.
    methods += ["StartBlobUpload", "CreateDatasetVersion"] if status == 500 else []
    kaggle.faults = {method: [(status, {})] * 2 for method in methods}
    kk.push(second := made("second"))
    assert_arrived(kaggle, second)
    assert not any(kaggle.faults.values())


@pytest.mark.parametrize("name", ["files.zip", "manifest.json"])
def test_failed_upload_is_retried(kaggle, made, name):
    kaggle.upload_failures[name] = 2
    kk.push(bundle := made())
    assert_arrived(kaggle, bundle)
    assert kaggle.changes == NAMES and kaggle.upload_failures[name] == 0


def test_persistent_upload_failure_creates_no_version(kaggle, made):
    kaggle.upload_failures["files.zip"] = client.MAX_ATTEMPTS
    with pytest.raises(kk.InputError, match="Upload unsuccessful"):
        kk.push(made())
    assert kaggle.changes == NAMES[:2] and kaggle.notebooks == []
    kk.push(bundle := made())
    assert_arrived(kaggle, bundle)


def test_incomplete_remote_copy_is_uploaded_again(kaggle, made):
    kaggle.lost_files = {"files/net/weights.pt"}
    with pytest.raises(kk.InputError, match=r"lacks files/net/weights\.pt"):
        kk.push(made())
    assert kaggle.notebooks == []
    bundle = made()
    assert kk.push(bundle)[2] == f"{NAMES[2]}: add a version"
    assert_arrived(kaggle, bundle)
