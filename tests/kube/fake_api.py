"""A loopback server whose answers a test scripts, for the failures that a real one cannot be asked for."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

BREAK = object()
"""In a stream: the connection drops here."""


def discovery(**plurals):
    return {"resources": [{"kind": kind, "name": name, "namespaced": True} for kind, name in plurals.items()]}


def refusal(code, message="no"):
    return code, {"kind": "Status", "code": code, "message": message}


class FakeApi(ThreadingHTTPServer):
    """`routes[path]` is an answer, or a function of the request that gives one.

    An answer is a dict, a (status, dict) pair, or an iterable of chunks to stream.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.closing = threading.Event()
        self.routes = {
            "/version": {"gitVersion": "v1.34.0"},
            "/api/v1": discovery(Pod="pods", Node="nodes", Event="events", Secret="secrets"),
            "/apis/batch/v1": discovery(Job="jobs"),
        }
        self.routes["/api/v1"]["resources"][1]["namespaced"] = False

    def handle_error(self, *_):
        """Clients hang up on streams."""


class Collection:
    """Objects that can be listed and watched. Changes made while `deaf` reach no watch."""

    def __init__(self, server, path):
        self.objects = {}
        self.deaf = False
        self._server = server
        self._version = 1
        self._events = queue.Queue()
        server.routes[path] = self._answer

    def put(self, item, event="MODIFIED"):
        self._version += 1
        item = {**item, "metadata": {**item["metadata"], "resourceVersion": str(self._version)}}
        self.objects[item["metadata"]["uid"]] = item
        if event == "DELETED":
            del self.objects[item["metadata"]["uid"]]
        if not self.deaf:
            self.send({"type": event, "object": item})

    def send(self, event):
        self._events.put(json.dumps(event).encode() + b"\n" if isinstance(event, dict) else event)

    def _answer(self, request):
        if "watch" in request.query:
            return self._stream()
        return {"metadata": {"resourceVersion": str(self._version)}, "items": list(self.objects.values())}

    def _stream(self):
        while not self._server.closing.is_set():
            try:
                chunk = self._events.get(timeout=0.05)
            except queue.Empty:
                continue
            yield chunk
            if b'"ERROR"' in chunk:
                return


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        address = urlsplit(self.path)
        self.route, self.query = address.path, dict(parse_qsl(address.query))
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.requests.append((self.command, self.route, self.query, self.body))
        answer = self.server.routes.get(self.route, refusal(404))
        answer = answer(self) if callable(answer) else answer
        status, answer = answer if isinstance(answer, tuple) else (200, answer)
        self.send_response(status)
        if isinstance(answer, dict):
            data = json.dumps(answer).encode()
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in answer:
            if chunk is BREAK:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PATCH = do_DELETE = _serve  # noqa: N815

    def log_message(self, *_):
        pass
