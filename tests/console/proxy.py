"""A reverse proxy at its least helpful: it strips `/jobs`, rewrites Host and buffers answers."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.servers.ports import HOST

PREFIX = "/jobs"
_OWN_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "date", "server"}


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, upstream):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}{PREFIX}/"
        self.upstream = upstream
        # As a single sign-on proxy adds them.
        self.added_headers = {}
        # Calls of the API still reach the service, but their answers become a 502.
        self.loses_answers = False
        self.client = httpx.Client(timeout=90, trust_env=False, verify=False)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        self.client.close()


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        answer = self._ask()
        # The browser drops a long poll when it leaves a page.
        with contextlib.suppress(ConnectionError):
            self.send_response(answer.status_code)
            for name, value in _passed_on(answer.headers).items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            self.wfile.write(answer.content)

    do_GET = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass

    def _ask(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.path.startswith(f"{PREFIX}/"):
            return httpx.Response(404, html="<h1>Not Found</h1>")
        with contextlib.suppress(httpx.TransportError):
            answer = proxy.client.request(
                self.command,
                proxy.upstream + self.path.removeprefix(PREFIX),
                headers=_passed_on(self.headers) | proxy.added_headers,
                content=body,
            )
            if not (proxy.loses_answers and "/v1/" in self.path):
                return answer
        return httpx.Response(502, html="<h1>Bad Gateway</h1>")


def _passed_on(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _OWN_HEADERS}
