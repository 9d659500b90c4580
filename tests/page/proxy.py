"""A reverse proxy on loopback, which serves a server under a path prefix."""

import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PREFIX = "/robots/plans"


class _Forwarder(BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith(f"{PREFIX}/"):
            return self.send_error(404)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(HTTPConnection(urlsplit(self.server.upstream).netloc)) as upstream:
            upstream.request(self.command, self.path.removeprefix(PREFIX), body or None, dict(self.headers))
            reply = upstream.getresponse()
            content = reply.read()
        with suppress(ConnectionError):  # The page was closed.
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET


@contextmanager
def proxy(upstream):
    """It has a `url`. Setting its `upstream` puts another server at that address, as a restart would."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forwarder) as front:
        front.socket.listen(64)  # A browser asks for the page's modules all at once.
        front.url, front.upstream = f"http://127.0.0.1:{front.server_port}{PREFIX}", upstream
        threading.Thread(target=front.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield front
        finally:
            front.shutdown()
