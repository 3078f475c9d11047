"""A web server on this machine that gives its files only for a password, a token or both."""

import base64
import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        login = server.login and f"Basic {base64.b64encode(server.login.encode()).decode()}"
        if login and self.headers["Authorization"] != login:
            return self._answer(401)
        if url.query != server.query_for(url.path):
            return self._answer(403)
        file = server.folder / unquote(url.path).lstrip("/")
        if not file.is_file():
            return self._answer(404)
        data = file.read_bytes()
        if not (wanted := self.headers["Range"]):
            return self._answer(200, data)
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        return self._answer(206, data[first : last + 1])

    def do_HEAD(self):
        self.do_GET()


@contextlib.contextmanager
def serving(folder):
    """Set the server's `login`, and its `query_for`, which gives the query that a path needs."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.login, server.query_for = folder, None, lambda path: ""
        server.host = f"127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
