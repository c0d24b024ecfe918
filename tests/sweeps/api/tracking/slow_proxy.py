"""A TCP proxy that makes a local server slow."""

import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress


@contextmanager
def start_slow_proxy(port, delay_seconds):
    """Yield a port that forwards to `port`, delaying each request by `delay_seconds`."""

    class DelayingHandler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                peers = {self.request: server, server: self.request}
                while data := (source := select.select(peers, [], [])[0][0]).recv(65536):
                    time.sleep(delay_seconds if source is self.request else 0)
                    peers[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), DelayingHandler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()
