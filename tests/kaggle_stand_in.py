"""A server on loopback that answers Kaggle's client as its source and docs say that Kaggle does."""

import io
import json
import zipfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer


@dataclass
class Dataset:
    """`pending` replaces `files` after `polls` more looks at the status."""

    files: dict = field(default_factory=dict)
    private: bool = True
    status: str = "READY"
    pending: dict | None = None
    polls: int = 0


class Kaggle(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.datasets, self.blobs, self.changes, self.notebooks = {}, [], [], []
        # By request name, answers to give in place of the next ones.
        self.faults = {}
        self.outcome = "READY"
        # By file name, how many more uploads of it fail with HTTP 500.
        self.upload_failures = {}
        # Files that the next version loses after they have arrived.
        self.lost_files = set()

    def StartBlobUpload(self, request, _):
        self.blobs.append([request["name"], None])
        token = str(len(self.blobs) - 1)
        return 200, {"token": token, "createUrl": f"{self.url}/blob/{token}"}

    def _receive(self, name, listed):
        files = {}
        for blob, content in (self.blobs[int(each["token"])] for each in listed):
            if blob.endswith(".zip"):
                archive = zipfile.ZipFile(io.BytesIO(content))
                inside = [each for each in archive.namelist() if not each.endswith("/")]
                files |= {f"{blob[:-4]}/{each}": archive.read(each) for each in inside}
            else:
                files[blob] = content
        lost = self.lost_files & files.keys()
        self.lost_files -= lost
        files = {path: content for path, content in files.items() if path not in lost}
        dataset = self.datasets[name]
        dataset.pending, dataset.polls = {k.replace("+", ""): v for k, v in files.items()}, 4
        self.changes.append(name)
        return 200, {"status": "Ok", "error": ""}

    def CreateDataset(self, request, _):
        name = f"{request['ownerSlug']}/{request['slug']}"
        self.datasets[name] = Dataset(private=request.get("isPrivate"), status="BLOBS_RECEIVED")
        return self._receive(name, request["files"])

    def CreateDatasetVersion(self, request, name):
        if self.datasets[name].pending:
            return 403, {}
        return self._receive(name, request["body"]["files"])

    def GetDatasetStatus(self, request, name):
        dataset = self.datasets[name]
        if dataset.pending:
            # At first the status is still that of the version before.
            dataset.polls -= 1
            dataset.status = "BLOBS_DECOMPRESSED" if dataset.polls < 2 else dataset.status
            if not dataset.polls:
                files = dataset.pending if self.outcome == "READY" else dataset.files
                dataset.files, dataset.pending, dataset.status = files, None, self.outcome
        return 200, {"status": dataset.status}

    def GetDataset(self, request, name):
        return 200, {"isPrivate": self.datasets[name].private}

    def ListDatasetFiles(self, request, name):
        paths = sorted(self.datasets[name].files)
        start = int(request.get("pageToken") or 0)
        token = str(start + 1) if start + 1 < len(paths) else ""
        page = [{"name": path} for path in paths[start : start + 1]]
        return 200, {"datasetFiles": page, "nextPageToken": token}

    def DownloadDataset(self, request, name):
        content = self.datasets[name].files.get(request["fileName"])
        return (404, {}) if content is None else (200, content)

    def SaveKernel(self, request, _):
        attached = {name: dict(self.datasets[name].files) for name in request["datasetDataSources"]}
        self.notebooks.append((request, attached))
        return 200, {"url": f"{self.url}/code/{request['slug']}"}


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        blob = self.server.blobs[int(self.path.rpartition("/")[2])]
        # With a range of *, the client only asks whether an earlier upload arrived.
        if "*" in self.headers.get("Content-Range", ""):
            self._answer(308 if blob[1] is None else 200, {})
            return
        content = self._body()
        if self.server.upload_failures.get(blob[0]):
            self.server.upload_failures[blob[0]] -= 1
            self._answer(500, {})
            return
        blob[1] = content
        self._answer(200, {})

    def do_POST(self):
        server, method, request = (
            self.server,
            self.path.rpartition("/")[2],
            json.loads(self._body()),
        )
        name = f"{request.get('ownerSlug')}/{request.get('datasetSlug')}"
        if not self.headers["Authorization"]:
            self._answer(401, {})
        elif server.faults.get(method):
            self._answer(*server.faults[method].pop(0))
        elif "datasetSlug" in request and name not in server.datasets:
            self._answer(403, {})
        else:
            self._answer(*getattr(server, method)(request, name))

    def _body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _answer(self, code, value):
        if code is None:  # The connection closes with no response.
            return
        raw = isinstance(value, bytes)
        content = value if raw else json.dumps(value).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/octet-stream" if raw else "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
