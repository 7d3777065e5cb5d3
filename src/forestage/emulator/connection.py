"""HTTP/1.1 on one connection. It is written out here because faults have to break the protocol on purpose."""

import asyncio
import contextlib
import logging
import socket
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Future
from http.client import responses

from forestage.emulator.api import Api
from forestage.emulator.messages import ApiError, Call, Reply, error_reply, identify

_PIECE_BYTES = 1 << 20
_PIECES_PER_SECOND = 20


class Connection:
    def __init__(
        self,
        api: Api,
        record: Callable[[Call], None],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.api = api
        self.faults = api.faults
        self.record = record
        self.reader = reader
        self.writer = writer

    async def serve(self) -> None:
        try:
            while await self._exchange():
                pass
            self.writer.close()
            await self.writer.wait_closed()
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            pass  # The client went away, or does not speak HTTP.
        finally:
            self.writer.transport.abort()

    async def _exchange(self) -> bool:
        """One request and its reply. False where the connection is to close."""
        call = await self._read_head()
        body = await self._read_body(call)
        if self.faults.latency:
            await asyncio.sleep(self.faults.latency)
        try:
            reply = await self._answer(call, body)
        except ApiError as error:
            reply = error_reply(error, call)
        except Exception as error:
            logging.getLogger(__name__).exception("The emulator could not answer %s", call)
            reply = error_reply(ApiError(500, "internalError", repr(error)), call)
        if reply is None or call.fault == "lost_reply":
            self.record(call)
            no_linger = struct.pack("ii", 1, 0)
            self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            raise ConnectionResetError
        call.status = reply.status
        # Logged first, so that a client holding a reply always finds its request there.
        self.record(call)
        return await self._send(reply, call)

    async def _answer(self, call: Call, body: bytes) -> Reply | None:
        self.api.writes.name_target(call, body)
        verdict = await _call_in_thread(self.faults.hook, call) if self.faults.hook else None
        if isinstance(verdict, int):
            raise ApiError(verdict, "injected", responses.get(verdict, "Injected failure"))
        call.fault = verdict or self.faults.draw(call)
        return None if call.fault == "reset" else self.api.answer(call, body)

    async def _read_head(self) -> Call:
        head = await self.reader.readuntil(b"\r\n\r\n")
        request_line, *lines = head[:-4].decode("latin-1").split("\r\n")
        method, target, _ = request_line.split(" ")
        headers: dict[str, str] = {}
        for line in lines:
            name, _, value = line.partition(":")
            name, value = name.lower(), value.strip()
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        return identify(
            "https" if self.writer.get_extra_info("sslcontext") else "http", method, target, headers
        )

    async def _read_body(self, call: Call) -> bytes:
        if call.headers.get("expect", "").lower() == "100-continue":
            self.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if "transfer-encoding" not in call.headers:
            return await self._read(int(call.headers.get("content-length", 0)))
        chunks = []
        while size := int(await self.reader.readline(), 16):
            chunks.append(await self._read(size))
            await self.reader.readline()
        await self.reader.readline()
        return b"".join(chunks)

    async def _read(self, size: int) -> bytes:
        pieces = []
        while size:
            pieces.append(await self.reader.readexactly(min(size, self._piece_size())))
            size -= len(pieces[-1])
            await self._throttle(len(pieces[-1]))
        return b"".join(pieces)

    async def _send(self, reply: Reply, call: Call) -> bool:
        body = memoryview(reply.body)
        framing = f"Content-Length: {len(body)}"
        if reply.chunked:
            framing = "Transfer-Encoding: chunked"
            body = memoryview((b"%x\r\n%b\r\n" % (len(body), bytes(body)) if body else b"") + b"0\r\n\r\n")
        headers = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
        status = f"{reply.status} {responses.get(reply.status, '')}"
        head = f"HTTP/1.1 {status}\r\n{headers}{framing}\r\n\r\n".encode()
        cut_short = call.fault in ("stall", "short_body")
        if cut_short:
            head, body = head if body else b"", body[: len(body) // 2]
            if call.kind == "read":
                call.bytes //= 2
        while head or body:
            piece, body = body[: self._piece_size()], body[self._piece_size() :]
            await self._throttle(len(piece))
            self.writer.write(head + piece if head else piece)
            head = b""
            await self.writer.drain()
        if call.fault == "stall":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.reader.read(), self.faults.stall_seconds)
        return not cut_short and call.headers.get("connection", "").lower() != "close"

    def _piece_size(self) -> int:
        rate = self.faults.bytes_per_second
        return max(1, int(rate / _PIECES_PER_SECOND)) if rate else _PIECE_BYTES

    async def _throttle(self, size: int) -> None:
        if rate := self.faults.bytes_per_second:
            await asyncio.sleep(size / rate)


async def _call_in_thread(hook: Callable[[Call], int | str | None], call: Call) -> int | str | None:
    """On a daemon thread rather than in a pool, so that a hook that waits for ever holds up nothing else."""
    outcome: Future[int | str | None] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(hook(call))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
