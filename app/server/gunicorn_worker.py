"""A gunicorn worker in which a slow or stalled client keeps nobody else waiting.

gunicorn's own threaded worker waits for a client without limit, in one of a few threads. Here each connection has a
thread, and `--threads` limits only the requests that are being worked on: one that waits for its client gives way.
"""

import errno
import os
import resource
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from gunicorn.util import close_graceful
from gunicorn.workers.gthread import TConn, ThreadWorker

FIRST_WAIT_SECONDS = 20.0
LONGEST_WAIT_SECONDS = 60.0
LEAST_BYTES_A_SECOND = 500
"""Each time that this many bytes pass, the client may take one more second, so a slow upload has no overall limit."""
_TIMED_OUT = b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


class ClientSocket(socket.socket):
    """A socket that waits only while its client keeps up, and that frees its request's slot meanwhile."""

    slots: threading.Semaphore | None = None
    """Set while the request holds one of them."""
    deadline: float | None = None
    """Set while it waits for the client."""

    def begin_request(self) -> None:
        self._seconds_left, self._answered = FIRST_WAIT_SECONDS, False

    def recv(self, size: int, flags: int = 0) -> bytes:
        self._wait_for(select.POLLIN)
        received = super().recv(size, flags)
        self._credit(len(received))
        return received

    def send(self, data: Any, flags: int = 0) -> int:
        self._wait_for(select.POLLOUT)
        sent = super().send(data, flags | socket.MSG_DONTWAIT)
        self._credit(sent)
        return sent

    def sendall(self, data: Any, flags: int = 0) -> None:
        self._answered, rest = True, memoryview(data)
        while rest:
            rest = rest[self.send(rest, flags) :]

    def sendfile(self, file: Any, offset: int = 0, count: int | None = None) -> int:
        position, end = offset, os.fstat(file.fileno()).st_size if count is None else offset + count
        while block := os.pread(file.fileno(), min(end - position, 256 << 10), position):
            self.sendall(block)
            position += len(block)
        return position - offset

    def drop(self) -> None:
        if not self._answered:
            with suppress(OSError):
                super().send(_TIMED_OUT, socket.MSG_DONTWAIT)
        with suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)

    def _credit(self, size: int) -> None:
        self._seconds_left = min(self._seconds_left + size / LEAST_BYTES_A_SECOND, LONGEST_WAIT_SECONDS)

    def _wait_for(self, event: int) -> None:
        poll = select.poll()
        poll.register(self, event)
        if poll.poll(0):
            return
        # gunicorn sets a short timeout of its own while it discards what is left of a request.
        seconds = max(0, min(self._seconds_left, self.gettimeout() or LONGEST_WAIT_SECONDS))
        self.deadline = deadline = time.monotonic() + self._seconds_left
        if self.slots:
            self.slots.release()
        try:
            if not poll.poll(seconds * 1000):
                self.drop()
                raise ConnectionResetError(errno.ECONNRESET, "The client stalled")
        finally:
            self._seconds_left, self.deadline = deadline - time.monotonic(), None
            if self.slots:
                self.slots.acquire()


class ClientConnection(TConn):
    def __init__(self, config: Any, listener: Any) -> None:
        accepted, client = listener.accept()
        self.client_socket = ClientSocket(fileno=accepted.detach())
        super().__init__(config, self.client_socket, client, listener.getsockname())
        # The first read waits for the client, so gunicorn need not.
        self.data_ready = True

    def close(self, graceful: bool = False) -> None:
        """A graceful close waits for the client, which must not happen in the thread that accepts connections."""
        super().close()


class WebWorker(ThreadWorker):
    def init_process(self) -> None:
        self._slots = threading.Semaphore(self.cfg.threads)
        self._busy: set[ClientSocket] = set()
        # The usual limit of 1,024 open files is less than the connections and their files need.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4 * self.worker_connections)), hard))
        super().init_process()

    def get_thread_pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.worker_connections)

    def accept(self, listener: Any) -> None:
        with suppress(BlockingIOError, ConnectionAbortedError):
            connection = ClientConnection(self.cfg, listener)
            self.nr_conns += 1
            self.enqueue_req(connection)

    def murder_pending(self) -> None:
        """gunicorn calls this in each turn of its loop. When it is full, the client nearest its timeout makes room."""
        if self.nr_conns >= self.worker_connections:
            waiting = {client: deadline for client in self._busy.copy() if (deadline := client.deadline)}
            if waiting:
                min(waiting, key=waiting.__getitem__).drop()

    def handle(self, connection: ClientConnection) -> bool:
        connection.client_socket.begin_request()
        self._busy.add(connection.client_socket)
        try:
            if not (keep_alive := super().handle(connection)):
                close_graceful(connection.sock)
            return keep_alive
        finally:
            self._busy.discard(connection.client_socket)

    def handle_request(self, request: Any, connection: ClientConnection) -> bool:
        with self._slots:
            connection.client_socket.slots = self._slots
            try:
                return super().handle_request(request, connection)
            finally:
                connection.client_socket.slots = None
