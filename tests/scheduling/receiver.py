"""A webhook on 127.0.0.1 that keeps what it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/hang"):
            self.server.closing.wait()
            return
        if self.server.status == 200:
            self.server.messages.append(message)
        self.send_response(self.server.status)
        self.end_headers()

    def do_GET(self):
        self.server.pings += 1
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class MockReceiver(ThreadingHTTPServer):
    def __init__(self, handler=Handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.messages, self.pings, self.status, self.closing = [], 0, 200, threading.Event()
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{'jsons' if tls else 'json'}://{self.address}/hook-token"

    @property
    def titles(self):
        return [message["title"] for message in self.messages]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
