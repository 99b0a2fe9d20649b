"""A webhook's receiving end, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class Hook:
    """Keeps the bodies that it took in `received`. Set `status` to refuse them."""

    def __enter__(self):
        self.received, self.requests, self.status = [], [], 204
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                hook.requests.append((self.path, self.headers))
                if (status := hook.status) < 300:
                    hook.received.append(json.loads(body))
                self.send_response(status)
                self.send_header("Location", "/moved")
                self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/secret-path"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def kinds(self):
        return [body["event"] for body in self.received]
