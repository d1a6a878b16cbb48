"""A TCP relay in front of a test's service, which loses what the test tells it to."""

import contextlib
import math
import socket
import threading


class Relay:
    """Once it has broken a connection it refuses new ones, until mend()."""

    def __init__(self, address):
        host, port = address.split(":")
        self.target = host, int(port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.links = []
        self.mend()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *raised):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()

    def mend(self):
        self.request_bytes = math.inf  # it breaks once so many more have passed
        self.breaks_at_answer = False
        self.is_down = False
        self.answer_bytes = 0  # that have come
        self.on_answer = lambda body: body  # may wait, and gives the bytes to pass on

    def cut(self):
        self.is_down = True
        for link in self.links[:]:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self.listener.accept()[0]:
                server = socket.socket()
                if self.is_down or server.connect_ex(self.target):
                    client.close()
                    server.close()
                    continue
                self.links += [client, server]
                for link in client, server:
                    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pass, args=(client, server), daemon=True).start()

    def _pass(self, client, server):
        requests = threading.Thread(target=self._pass_requests, args=(client, server), daemon=True)
        requests.start()
        self._pass_answers(client, server)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
        requests.join()
        for link in client, server:
            self.links.remove(link)
            link.close()

    def _pass_requests(self, client, server):
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 16):
                self.request_bytes -= len(data)
                if self.request_bytes < 0:
                    return self.cut()
                server.sendall(data)

    def _pass_answers(self, client, server):
        """Only HTTP/2's DATA frames, of type 0, are answers. Those to Share always pass."""
        with contextlib.suppress(OSError), server.makefile("rb") as frames:
            while len(head := frames.read(9)) == 9:
                body = frames.read(int.from_bytes(head[:3]))
                if self.breaks_at_answer and head[3] == 0 and b"weighpoint-" not in body:
                    return self.cut()
                if head[3] == 0:
                    self.answer_bytes += len(body)
                    body = self.on_answer(body)
                client.sendall(head + body)
