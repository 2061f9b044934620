"""Loopback stand-ins for Kaggle and the Hugging Face hub, which answer as the source of their clients expects.

The same server is the workers' proxy for every other host, and refuses whatever it gets in that role. So no client can
reach its default host, and `strays` shows any attempt.
"""

import json
import threading
import zipfile
from collections import defaultdict
from contextlib import contextmanager, suppress
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import quote, unquote, urlsplit

_KAGGLE = "/v1/datasets.DatasetApiService/"
_PAGE_FILES = 2


class Hubs:
    def __init__(self):
        # Maps each dataset to its versions, each of which maps names to contents.
        self.versions = defaultdict(list)
        # Maps each private dataset to the Authorization header that it needs.
        self.private = {}
        # Each is the status of one request for a dataset's description, in turn.
        self.mishaps = defaultdict(list)
        # A request for one of these datasets sets `is_hanging`, and gets no reply until the server stops.
        self.hanging, self.is_hanging, self.has_stopped = set(), threading.Event(), threading.Event()
        self.downloads, self.authorizations, self.strays = [], [], []

    @classmethod
    @contextmanager
    def running(cls):
        with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
            hubs = server.hubs = cls()
            hubs.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield hubs
            finally:
                hubs.has_stopped.set()
                server.shutdown()

    @property
    def environment(self):
        """For the processes that run a client."""
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), self.url) | {"no_proxy": "127.0.0.1"}
        return proxies | {name.upper(): value for name, value in proxies.items()} | {"HF_HUB_OFFLINE": "0"}

    def publish(self, dataset, files):
        """Add a version with these files."""
        self.versions[dataset].append({name: _as_bytes(content) for name, content in files.items()})

    def downloads_of(self, dataset):
        return [name for each, name in self.downloads if each == dataset]


def commit(number):
    return sha1(str(number).encode()).hexdigest()


def _as_bytes(content):
    return content.encode() if isinstance(content, str) else content


class _Refused(Exception):
    pass


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.hubs, path = self.server.hubs, unquote(urlsplit(self.path).path)
        try:
            if not self.path.startswith("/"):
                self.hubs.strays.append(self.path)
                raise _Refused(403)
            if path.startswith(_KAGGLE):
                self._kaggle(
                    path.removeprefix(_KAGGLE), json.loads(self.rfile.read(int(self.headers["content-length"])))
                )
            elif path.startswith("/storage/"):
                self._stored_file(*path.split("/", 5)[2:])
            elif path.startswith("/api/datasets/"):
                self._repository(*path.split("/", 6)[3:])
            elif path.startswith("/datasets/"):
                self._repository_file(*path.split("/", 6)[2:])
            else:
                raise _Refused(404)
        except _Refused as refused:
            self._json({"code": refused.args[0], "message": "refused", "error": "refused"}, refused.args[0])

    do_POST = do_HEAD = do_CONNECT = do_GET

    def _versions(self, dataset):
        hubs, authorization = self.hubs, self.headers.get("authorization")
        hubs.authorizations.append((dataset, authorization))
        if dataset in hubs.hanging:
            hubs.is_hanging.set()
            hubs.has_stopped.wait()
        if hubs.mishaps[dataset]:
            raise _Refused(hubs.mishaps[dataset].pop(0))
        if not hubs.versions[dataset]:
            raise _Refused(404)
        if hubs.private.get(dataset, authorization) != authorization:
            raise _Refused(401)
        return hubs.versions[dataset]

    def _kaggle(self, method, request):
        dataset = f"{request['ownerSlug']}/{request['datasetSlug']}"
        versions = self._versions(dataset)
        if method == "GetDataset":
            return self._json({"ref": dataset, "currentVersionNumber": len(versions)})
        if (number := request["datasetVersionNumber"]) > len(versions):
            raise _Refused(404)
        if method == "ListDatasetFiles":
            files = [{"name": name, "totalBytes": len(content)} for name, content in versions[number - 1].items()]
            start = int(request.get("pageToken", 0))
            more = {"nextPageToken": str(start + _PAGE_FILES)} if start + _PAGE_FILES < len(files) else {}
            return self._json({"datasetFiles": files[start : start + _PAGE_FILES]} | more)
        # Kaggle sends a large file as an archive.
        name = request["fileName"] + (".zip" if len(versions[number - 1][request["fileName"]]) > 1000 else "")
        return self._reply(302, {"location": quote(f"/storage/{dataset}/{number}/{name}") + "?signature=secret"})

    def _stored_file(self, owner, slug, number, path):
        name = path.removesuffix(".zip")
        self.hubs.downloads.append((f"{owner}/{slug}", name))
        content = self.hubs.versions[f"{owner}/{slug}"][int(number) - 1][name]
        if name != path:
            with zipfile.ZipFile(packed := BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(name.rpartition("/")[2], content)
            content = packed.getvalue()
        self._reply(200, {"content-type": "application/octet-stream"}, content)

    def _at_revision(self, dataset, revision):
        versions = self._versions(dataset)
        numbers = {commit(n): n for n in range(1, len(versions) + 1)} | {"main": len(versions)}
        if revision not in numbers:
            raise _Refused(404)
        return commit(numbers[revision]), versions[numbers[revision] - 1]

    def _repository(self, owner, slug, _="revision", revision="main"):
        sha, files = self._at_revision(f"{owner}/{slug}", revision)
        siblings = [{"rfilename": n, "size": len(data), "blobId": sha1(data).hexdigest()} for n, data in files.items()]
        self._json({"id": f"{owner}/{slug}", "sha": sha, "siblings": siblings})

    def _repository_file(self, owner, slug, _, revision, name):
        sha, files = self._at_revision(f"{owner}/{slug}", revision)
        if self.command == "GET":
            self.hubs.downloads.append((f"{owner}/{slug}", name))
        self._reply(200, {"x-repo-commit": sha, "etag": f'"{sha1(files[name]).hexdigest()}"'}, files[name])

    def _json(self, value, status=200):
        self._reply(status, {"content-type": "application/json"}, json.dumps(value).encode())

    def _reply(self, status, headers, body=b""):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers | {"content-length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass
