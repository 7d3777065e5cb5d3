"""Runs any number of operations at once, in one thread, on kept-alive connections."""

import gc
import heapq
import itertools
import select
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import pycurl

from forestage.storage.credentials import ANONYMOUS, Credentials, default_credentials
from forestage.storage.endpoint import Endpoint
from forestage.storage.handle import Handle
from forestage.storage.messages import Link, Operation, Request, T
from forestage.storage.pacing import Pacer

_TICK_SECONDS = 0.25
# A request that moves no byte for this long is started again. Writes may rightly keep GCS busy for longer.
STALL_SECONDS = {"GET": 8.0, "POST": 30.0, "DELETE": 30.0}
# libcurl counts a byte as sent once a socket buffer has it. On a slow link, those take long to drain.
_BUFFERED_BYTES = 8 * 2**20
_SLOWEST_DRAIN = 64 * 1024
_KEPT_CONNECTIONS = 448
# libcurl looks at every stream of a connection whenever one has news.
_STREAMS_PER_CONNECTION = 32
_HAS_HTTP2 = bool(pycurl.version_info()[4] & pycurl.VERSION_HTTP2)
_POLL_EVENTS = {
    pycurl.POLL_IN: select.POLLIN,
    pycurl.POLL_OUT: select.POLLOUT,
    pycurl.POLL_INOUT: select.POLLIN | select.POLLOUT,
}
_NO_FAILURE = (0, "")


def collect_garbage_rarely() -> None:
    """For a process that only transfers: the collector would look at each request in flight many times."""
    gc.set_threshold(20_000)


class _Task(NamedTuple):
    operation: Operation[Any]
    done: Callable[[Any, Any], None]
    tag: Any


class Engine:
    """Not thread-safe. An operation's exception comes out of `start` or `step`."""

    def __init__(self, endpoint: Endpoint | None = None, credentials: Credentials | None = None) -> None:
        self.endpoint = endpoint or Endpoint.from_environment()
        self.credentials = credentials or default_credentials()
        self.requests = 0
        # Bytes that unfinished requests had moved at the last tick.
        self.bytes_under_way = 0
        self._link = Link(self.endpoint.url, self.endpoint.retry_seconds)
        self._token = ANONYMOUS._replace(renew_at=0)
        self._pacer = Pacer()
        self._may_multiplex = _HAS_HTTP2 and self.endpoint.url.startswith("https:")
        self._idle: list[Handle] = []
        self._active: dict[pycurl.Curl, Handle] = {}
        self._queued: deque[tuple[_Task, Request]] = deque()
        self._paused: list[tuple[float, int, _Task]] = []
        self._order = itertools.count()
        self._watched: dict[int, Callable[[], None]] = {}
        self._next_tick = 0.0
        # Unlike epoll, poll needs no system call to add or drop a socket, which happens twice per request.
        self._poll = poll = select.poll()

        def on_socket(event: int, socket: int, _multi: object, _data: object) -> None:
            if event == pycurl.POLL_REMOVE:
                poll.unregister(socket)
            else:
                poll.register(socket, _POLL_EVENTS.get(event, 0))

        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, on_socket)
        self._multi.setopt(pycurl.M_MAXCONNECTS, _KEPT_CONNECTIONS)
        self._multi.setopt(pycurl.M_MAX_CONCURRENT_STREAMS, _STREAMS_PER_CONNECTION)

    @property
    def is_idle(self) -> bool:
        return not (self._active or self._queued or self._paused)

    def start(self, operation: Operation[T], done: Callable[[Any, T], None], tag: Any = None) -> None:
        """`done(tag, result)` is called when the operation returns, which may be at once."""
        self._resume(_Task(operation, done, tag), None)

    def run(self, operation: Operation[T]) -> T:
        results: list[T] = []
        self.start(operation, lambda _, result: results.append(result))
        while not results:
            self.step()
        return results[0]

    def watch(self, descriptor: int, ready: Callable[[], None], *, writing: bool = False) -> None:
        self._watched[descriptor] = ready
        self._poll.register(descriptor, select.POLLIN | (select.POLLOUT if writing else 0))

    def step(self) -> None:
        """Waits for something to happen, a tick at most, and deals with it."""
        multi = self._multi
        wait = self._send_queued()
        if self._paused:
            wait = min(wait, self._paused[0][0] - time.monotonic())
        if (curl_wait := multi.timeout()) >= 0:
            wait = min(wait, curl_wait / 1000)
        for descriptor, _ in self._poll.poll(max(wait, 0) * 1000):
            if descriptor in self._watched:
                self._watched[descriptor]()
            else:
                multi.socket_action(descriptor, 0)
        multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        _, succeeded, failed = multi.info_read()
        now = time.monotonic()
        for curl in succeeded:
            self._finish(curl, _NO_FAILURE, now)
        for curl, code, message in failed:
            self._finish(curl, (code, message or f"libcurl error {code}"), now)
        for _ in range(len(self._paused)):
            if self._paused[0][0] > now:
                break
            self._resume(heapq.heappop(self._paused)[2], None)
        if now >= self._next_tick:
            self._tick(now)

    def close(self) -> None:
        tasks = [task for task, _ in self._queued] + [task for _, _, task in self._paused]
        for curl, handle in self._active.items():
            self._multi.remove_handle(curl)
            tasks.append(handle.task)
        for handle in (*self._active.values(), *self._idle):
            handle.curl.close()
        self._multi.close()
        for task in tasks:
            task.operation.close()

    def _resume(self, task: _Task, answer: object, error: BaseException | None = None) -> None:
        try:
            wish = task.operation.throw(error) if error else task.operation.send(answer)
        except StopIteration as stop:
            result = stop.value
        else:
            if isinstance(wish, Request):
                self._queued.append((task, wish))
            else:
                heapq.heappush(self._paused, (time.monotonic() + wish, next(self._order), task))
            return
        task.done(task.tag, result)

    def _send_queued(self) -> float:
        """Returns how long the rest of the queue can wait."""
        if self._queued and time.time() >= self._token.renew_at:
            self._token = self.credentials.token()
            self._link.identity = self._token.identity
        now = time.monotonic()
        while self._queued:
            if wait := self._pacer.wait(now):
                return wait
            handle = self._idle.pop() if self._idle else Handle(self.endpoint)
            handle.task, request = self._queued.popleft()
            handle.prepare(request, self._token, self._may_multiplex)
            self._active[handle.curl] = handle
            self._multi.add_handle(handle.curl)
            self.requests += 1
        return _TICK_SECONDS

    def _finish(self, curl: pycurl.Curl, failure: tuple[int, str], now: float) -> None:
        self._multi.remove_handle(curl)
        handle = self._active.pop(curl)
        self._idle.append(handle)
        self.bytes_under_way -= handle.moved
        request, task, error = handle.request, handle.task, handle.error
        handle.task = handle.error = None
        response = handle.finish(self._link, failure)
        request.tries += 1
        if response.status:
            if handle.multiplexed and not self._link.has_answered and not handle.spoke_http2():
                self._may_multiplex = False
            self._link.has_answered = True
            self._pacer.answered(response.status == 429, now)
            if response.status < 300:
                self._link.last_success = now
            elif response.status == 401 and handle.token is self._token:
                self._token = self.credentials.token(rejected=handle.token)
                self._link.identity = self._token.identity
        self._resume(task, response, error)

    def _tick(self, now: float) -> None:
        # Silence is counted in ticks, so that a process that was held up does not blame the network.
        self._next_tick = now + _TICK_SECONDS
        for handle in list(self._active.values()):
            moved = handle.bytes_moved() if handle.quiet_ticks else handle.moved
            handle.quiet_ticks = 1 if moved != handle.moved else handle.quiet_ticks + 1
            self.bytes_under_way += moved - handle.moved
            handle.moved = moved
            limit = STALL_SECONDS[handle.request.method] * min(1 + handle.request.tries, 4)
            if handle.request.method == "POST":
                limit += min(moved, _BUFFERED_BYTES) / _SLOWEST_DRAIN
            if handle.quiet_ticks * _TICK_SECONDS > limit:
                # A dead HTTP/2 connection stays open, and would swallow every request that follows.
                self._may_multiplex = False
                self._finish(handle.curl, (pycurl.E_OPERATION_TIMEDOUT, f"silent for {limit:.0f} s"), now)
