"""An HTTP server on loopback."""

import re
import threading
import zlib
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(SimpleHTTPRequestHandler):
    def do_HEAD(self):
        self.answer(with_body=False)

    def do_GET(self):
        self.server.requests += 1
        if self.server.failures > 0:
            self.server.failures -= 1
            return self.send_error(503)
        self.answer(with_body=True)

    def answer(self, with_body):
        path = Path(self.translate_path(self.path))
        if path.is_dir():
            return super().do_GET() if with_body else super().do_HEAD()
        if not path.exists():
            return self.send_error(404)
        content = whole = path.read_bytes()
        wanted = self.server.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted and int(wanted[1]) >= len(whole):
            return self.send_error(416)
        self.send_response(206 if wanted else 200)
        if wanted:
            content = whole[int(wanted[1]) : int(wanted[2]) + 1]
            self.send_header("Content-Range", f"bytes {wanted[1]}-{int(wanted[1]) + len(content) - 1}/{len(whole)}")
        versions = {"ETag": f'"{zlib.crc32(whole)}"', "Last-Modified": self.date_time_string(path.stat().st_mtime)}
        if self.server.version_header:
            self.send_header(self.server.version_header, versions[self.server.version_header])
        self.send_header("Content-Length", len(content))
        self.end_headers()
        if with_body:
            self.server.sent += len(content)
            with suppress(ConnectionError):
                self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    """`requests` counts GETs, and `sent` their bytes; the next `failures` of them get a 503."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests = server.sent = server.failures = 0
        server.has_ranges = True
        server.version_header = "Last-Modified"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
