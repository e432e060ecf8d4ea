"""A proxy on 127.0.0.1 that stands before a test's own server, and cuts connections at chosen moments."""

import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field

COMMIT = b"COMMIT\0"  # With its terminator, since READ COMMITTED holds the word too.


@dataclass
class Cut:
    after: bytes
    at: bytes
    lands: bool
    done: threading.Event = field(default_factory=threading.Event)


class Proxy:
    """A context manager."""

    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._cut = None
        self._clients = set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._clients):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self, *, after=b"", at=COMMIT, lands=True):
        """Cut the next connection that sends `at`, in a transaction in which it has sent `after`.

        If it `lands`, the server carries it out, and only the answer is lost. Returns an event, which the cut sets.
        """
        self._cut = cut = Cut(after, at, lands)
        return cut.done

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.add(client)
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sent = b""
            while True:
                [source, *_], _, _ = select.select([client, server], [], [])
                if not (data := source.recv(65_536)):
                    return
                if source is server:
                    client.sendall(data)
                    continue
                sent = data if b"BEGIN" in data else sent + data
                if cut := self._take_cut(sent, data):
                    if cut.lands:
                        server.sendall(data)
                        server.recv(65_536)
                    cut.done.set()
                    return
                server.sendall(data)

    def _take_cut(self, sent, data):
        with self._lock:
            if (cut := self._cut) and cut.after in sent and cut.at in data:
                self._cut = None
                return cut
        return None
