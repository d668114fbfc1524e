"""A TLS server on the loopback address, and a bucket in memory."""

import hashlib
import json
import ssl
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
import trustme
from fsspec.implementations.memory import MemoryFileSystem

from sibe_jax.corpus import ReadOptions, list_files, read_corpus, read_labelled, remote, shown
from sibe_jax.errors import InputError


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.body
        headers = {
            "Content-Length": len(body),
            "ETag": hashlib.sha256(body).hexdigest(),
        } | self.server.headers
        self.send_response(self.server.status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.server.downloads += 1
        self.do_HEAD()
        self.server.awake.wait()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(remote.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def server(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.body, server.status, server.headers, server.downloads = b"text\na", 200, {}, 0
        server.url = f"https://ann:hunter2@127.0.0.1:{server.server_port}/x/my%20chat.csv?token=hunter3"
        server.awake = threading.Event()
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.awake.set()
        server.shutdown()


def read(address):
    return read_corpus([address]).table.select(["chat", "text"]).to_pylist()


def refused(address, message, cache):
    with pytest.raises(InputError, match=message) as error:
        list_files([address])
    assert "hunter" not in "".join(traceback.format_exception(error.value))
    assert not list(cache.rglob("*.csv"))


def test_a_file_is_fetched_once_and_again_when_it_changes(server, cache):
    assert read(server.url) == read(server.url) == [{"chat": "my chat", "text": "a"}]
    assert server.downloads == 1
    server.body = b"text\nb"
    assert read(server.url) == [{"chat": "my chat", "text": "b"}]
    stored = [str(path).encode() + path.read_bytes() for path in cache.rglob("*") if path.is_file()]
    assert b"hunter" not in b"".join(stored)
    assert [folder.stat().st_mode & 0o077 for folder in cache.iterdir()] == [0]


def test_a_file_with_no_stamp_is_never_stale(server):
    server.headers = {"ETag": None}
    read(server.url)
    server.body = b"text\nb"
    assert read(server.url)[0]["text"] == "b"


def test_the_shape_of_pans_file_as_input_and_labels(server):
    extras = {"annotations": [{"span_text": "x", "category": "AGENT"}], "spacy_tokens": "WyJ4Il0="}
    rows = [{"id": c, "text": c[:2], "category": c, **extras} for c in ("CONSPIRACY", "CRITICAL")]
    server.body = json.dumps(rows).encode()
    url = server.url.replace("my%20chat.csv", "dataset_en_train.json")
    options = ReadOptions(label_column="category", positive_label="CONSPIRACY")
    assert read_labelled(url, options).labels.tolist() == [1, 0]
    assert read_corpus([url], options).table["chat"].to_pylist() == ["dataset_en_train"] * 2
    assert server.downloads == 1


@pytest.mark.parametrize(
    ("status", "headers", "message"),
    [
        (404, {}, "no such file"),
        (403, {}, "access was refused"),
        (500, {}, "HTTP 500"),
        (200, {"Content-Length": 100}, "cut short"),
        (200, {"Content-Length": 10**12}, "over 50,000,000,000 bytes"),
        (200, {"Content-Type": "text/html"}, "a web page"),
    ],
)
def test_bad_answers(server, cache, status, headers, message):
    server.status, server.headers = status, headers
    refused(server.url, message, cache)


def test_a_redirect_must_stay_encrypted(server, cache):
    server.status, server.headers = 302, {"Location": f"http://127.0.0.1:{server.server_port}/a.csv"}
    refused(server.url, "unencrypted", cache)


def test_an_unannounced_size_is_limited_too(server, cache, monkeypatch):
    monkeypatch.setattr(remote, "MAX_DOWNLOAD_BYTES", 3)
    server.headers = {"Content-Length": None}
    refused(server.url, "over 3 bytes", cache)


def test_a_silent_server(server, cache, monkeypatch):
    monkeypatch.setattr(remote, "TIMEOUT_SECONDS", 0.3)
    server.awake.clear()
    refused(server.url, "no answer", cache)


def test_what_is_refused_before_any_download(server, cache, monkeypatch):
    refused(server.url.replace("https", "http"), "only https:// and gs://", cache)
    refused(server.url.replace(".csv", ""), "unknown file extension", cache)
    monkeypatch.delenv("SSL_CERT_FILE")
    refused(server.url, "certificate isn't trusted", cache)
    assert server.downloads == 0


@pytest.mark.parametrize("secrets", ["a:b@{}", "a:b/c@{}", "a:b@c@{}?d=e@f#g", "{}#g"])
def test_shown(secrets):
    assert shown("https://" + secrets.format("h.example:8/a/b.csv")) == "https://h.example:8/a/b.csv"


class Bucket(MemoryFileSystem):
    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("gs://"))

    def info(self, path, **_):
        info = super().info(path)
        return info | {"generation": self.modified(path) if info["type"] == "file" else None}


def test_a_bucket(monkeypatch, cache):
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    monkeypatch.setattr(MemoryFileSystem, "pseudo_dirs", [""])
    bucket = Bucket()
    monkeypatch.setattr(fsspec, "filesystem", lambda *_, **__: bucket)
    refused("gs://b/none.csv", "no such file", cache)
    export = json.dumps({"name": "Town", "messages": [{"text": "b"}]}).encode()
    bucket.pipe({"b/a.csv": b"text\na", "b/e/result.json": export, "b/e/files/attached.csv": b"text\nno"})
    assert read("gs://b") == [{"chat": "a", "text": "a"}, {"chat": "Town", "text": "b"}]
    assert not list(cache.rglob("attached.csv"))
    assert read("gs://b/a.csv")[0]["text"] == "a"
    bucket.pipe("b/a.csv", b"text\nc")
    assert read("gs://b/a.csv")[0]["text"] == "c"
