"""A scripted OpenAI-compatible server on loopback."""

import contextlib
import json
import threading
import types
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}, {}


def failure(status, message="no", **details):
    return status, {"error": {"message": message, **details}}, {"Retry-After-Ms": "1"}


def by_words(request):
    """Right about the synthetic texts."""
    return completion("Yes." if {"secret", "plot", "hidden"} & set(request.text.split()) else "no")


@contextlib.contextmanager
def serving(reply=by_words):
    """Gives the server's `address` and the `requests` that it has had. Its `reply` can be changed."""
    state = types.SimpleNamespace(reply=reply, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            text = json.loads(body["messages"][-1]["content"].splitlines()[0].removeprefix("Message: "))
            request = types.SimpleNamespace(path=self.path, headers=self.headers, body=body, text=text)
            state.requests.append(request)
            status, content, headers = state.reply(request)
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.address = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield state
        finally:
            server.shutdown()
