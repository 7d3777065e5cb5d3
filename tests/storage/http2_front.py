"""An HTTP/2 front for the emulator, which misbehaves as Google's front ends may."""

import asyncio
import contextlib
import http.client
import random
import ssl
import threading
from collections import Counter

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from hyperframe.frame import GoAwayFrame

_HOP_BY_HOP = ("connection", "keep-alive", "transfer-encoding")


class Http2Front:
    """`fault` strikes requests at `rate`, `most` times. `seen` counts it, and each protocol's connections."""

    def __init__(self, emulator, certificate, key):
        self.fault, self.rate, self.most = "", 0.0, 0
        self.seen = Counter()
        self._emulator = emulator
        self._random = random.Random(0)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate, key)
        self._tls.set_alpn_protocols(["h2", "http/1.1"])

    @contextlib.contextmanager
    def serving(self):
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            server = runner.run(asyncio.start_server(self._accept, "127.0.0.1", 0, ssl=self._tls))
            loop = runner.get_loop()
            thread = threading.Thread(target=loop.run_forever, daemon=True)
            thread.start()
            try:
                yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            finally:
                loop.call_soon_threadsafe(loop.stop)
                thread.join()
                server.close()

    async def _accept(self, reader, writer):
        protocol = writer.get_extra_info("ssl_object").selected_alpn_protocol()
        self.seen[protocol] += 1
        with contextlib.suppress(OSError, asyncio.CancelledError):
            if protocol == "h2":
                await self._serve_http2(reader, writer)
            else:
                answers, requests = await asyncio.open_connection("127.0.0.1", self._emulator.port)
                await asyncio.gather(_pour(reader, requests), _pour(answers, writer))
        writer.transport.abort()

    async def _serve_http2(self, reader, writer):
        h2 = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
        h2.initiate_connection()
        requests, last_stream, silent = {}, float("inf"), False
        while data := await reader.read(65536):
            for event in () if silent else h2.receive_data(data):
                if isinstance(event, events.RequestReceived):
                    requests[event.stream_id] = (dict(event.headers), bytearray())
                elif isinstance(event, events.DataReceived):
                    requests[event.stream_id][1].extend(event.data)
                    h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, events.StreamEnded) and event.stream_id <= last_stream:
                    fault = self._draw()
                    if fault == "drop":
                        return
                    if silent := fault == "silence":
                        break
                    if fault == "goaway":
                        last_stream = event.stream_id
                        writer.write(h2.data_to_send() + GoAwayFrame(last_stream_id=last_stream).serialize())
                    with contextlib.suppress(ProtocolError):
                        self._answer(h2, event.stream_id, *requests.pop(event.stream_id), fault)
            writer.write(h2.data_to_send())

    def _draw(self):
        if self.seen[self.fault] >= self.most or self._random.random() >= self.rate:
            return ""
        self.seen[self.fault] += 1
        return self.fault

    def _answer(self, h2, stream, headers, body, fault):
        if fault == "refuse":
            return h2.reset_stream(stream, ErrorCodes.REFUSED_STREAM)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._emulator.port)) as backend:
            plain = {name: value for name, value in headers.items() if name[0] != ":"}
            backend.request(headers[":method"], headers[":path"], bytes(body), plain)
            reply = backend.getresponse()
            data = reply.read()
        # Like Google's JSON answers, these need not say how long they are.
        kept = [
            pair for pair in reply.getheaders() if pair[0].lower() not in (*_HOP_BY_HOP, "content-length")
        ]
        h2.send_headers(stream, [(":status", str(reply.status)), *kept])
        cut = {"reset": ErrorCodes.INTERNAL_ERROR, "quiet_reset": ErrorCodes.NO_ERROR}.get(fault)
        data = data if cut is None else data[: len(data) // 2]
        for start in range(0, len(data), 16384):
            h2.send_data(stream, data[start : start + 16384])
        return h2.end_stream(stream) if cut is None else h2.reset_stream(stream, cut)


async def _pour(reader, writer):
    with contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
