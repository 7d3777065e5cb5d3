"""Messages between a pool and one of its workers. Sending never blocks, so the two cannot deadlock."""

import pickle
import socket
from collections import deque
from typing import Any

_LENGTH_BYTES = 8
_RECEIVE_BYTES = 256 * 1024


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._unsent: deque[memoryview] = deque()
        self._received = bytearray()
        connection.setblocking(False)

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def send(self, *message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._unsent.append(memoryview(len(data).to_bytes(_LENGTH_BYTES) + data))
        self._flush()

    def exchange(self) -> list[tuple[Any, ...]]:
        """Sends what can be sent, and returns what has arrived. EOFError: the other end is gone."""
        self._flush()
        closed = self._fill()
        messages = []
        while len(self._received) >= (end := _LENGTH_BYTES + int.from_bytes(self._received[:_LENGTH_BYTES])):
            messages.append(pickle.loads(self._received[_LENGTH_BYTES:end]))
            del self._received[:end]
        if closed and not messages:
            raise EOFError
        return messages

    def _fill(self) -> bool:
        try:
            while piece := self.connection.recv(_RECEIVE_BYTES):
                self._received += piece
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        return True

    def _flush(self) -> None:
        try:
            while self._unsent:
                self._unsent[0] = self._unsent[0][self.connection.send(self._unsent[0]) :]
                if not self._unsent[0]:
                    self._unsent.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()
