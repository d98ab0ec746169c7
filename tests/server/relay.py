"""A relay in front of an archive, through which a test sees requests and changes replies."""

import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3


@dataclass
class Reply:
    status: int
    content_type: str
    body: bytes
    warning: str = ""


@dataclass
class Relay:
    url: str = ""
    paths: list = field(default_factory=list)
    logins: set = field(default_factory=set)

    def change(self, path, reply):
        return reply

    def reset(self):
        self.paths.clear()
        vars(self).pop("change", None)


@contextmanager
def serving(answer):
    """An HTTP server on loopback. `answer(method, path, headers, body)` gives each `Reply`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(self.command, self.path, self.headers, body)
            with suppress(ConnectionError):
                self.send_response(reply.status)
                self.send_header("Content-Type", reply.content_type)
                self.send_header("Content-Length", len(reply.body))
                if reply.warning:
                    self.send_header("Warning", reply.warning)
                self.end_headers()
                self.wfile.write(reply.body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def running_relay(target):
    relay, pool = Relay(), urllib3.PoolManager(maxsize=16)

    def answer(method, path, headers, body):
        relay.paths.append(path)
        relay.logins.add(headers.get("Authorization"))
        kept = {
            name: headers[name] for name in ("Accept", "Content-Type", "Host") if name in headers
        }
        got = pool.request(method, target + path, body=body or None, headers=kept)
        return relay.change(path, Reply(got.status, got.headers.get("Content-Type", ""), got.data))

    with serving(answer) as relay.url:
        yield relay


def is_retrieval(path):
    return "/series/" in path and "?" not in path and not path.endswith("metadata")
