"""A pool's worker process. It runs the jobs that it is sent, and ends when the pool's socket closes."""

import os
import select
import signal
import socket
import sys
from collections import deque
from typing import Any

from forestage.storage.channel import Channel
from forestage.storage.credentials import Token
from forestage.storage.engine import Engine, collect_garbage_rarely


class Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._inbox: deque[tuple[Any, ...]] = deque()
        self._results: list[tuple[int, Any]] = []
        self._load = 0

    def token(self, rejected: Token | None = None) -> Token:
        """Tokens come from the pool, so that only one process loads google-auth and asks for them."""
        self._channel.send("token", rejected)
        token: Token = self._await("token")[0]
        return token

    def serve(self) -> None:
        endpoint, capacity = self._await("start")
        engine = Engine(endpoint, self)
        backlog: deque[tuple[Any, ...]] = deque()
        reported_bytes = 0
        try:
            while True:
                while self._inbox:
                    backlog.extend(self._inbox.popleft()[1])
                while backlog and self._load < capacity:
                    number, weight, function, arguments = backlog.popleft()
                    self._load += weight
                    engine.start(function(*arguments), self._done, (number, weight))
                if self._results or engine.bytes_under_way != reported_bytes:
                    reported_bytes = engine.bytes_under_way
                    self._channel.send("report", self._results, reported_bytes, engine.requests)
                    self._results = []
                engine.watch(
                    self._channel.connection.fileno(), self._receive, writing=self._channel.has_unsent
                )
                engine.step()
        except EOFError:
            raise
        except Exception as error:
            self._channel.send("failed", error)
            self._await("the end")

    def _done(self, tag: tuple[int, int], result: object) -> None:
        self._load -= tag[1]
        self._results.append((tag[0], result))

    def _receive(self) -> None:
        self._inbox.extend(self._channel.exchange())

    def _await(self, kind: str) -> tuple[Any, ...]:
        poll = select.poll()
        while True:
            for message in self._inbox:
                if message[0] == kind:
                    self._inbox.remove(message)
                    return message[1:]
            poll.register(
                self._channel.connection, select.POLLIN | (select.POLLOUT * self._channel.has_unsent)
            )
            poll.poll()
            self._receive()


def main() -> None:
    # The pool decides what an interrupt means, and a flush on SIGTERM needs its workers.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    collect_garbage_rarely()
    try:
        Worker(Channel(socket.socket(fileno=sys.stdin.fileno()))).serve()
    except EOFError:
        os._exit(0)
