"""One reusable libcurl handle. Options cost time, so only those that differ from the last request are set."""

from collections.abc import Callable
from typing import Any

import pycurl

from forestage.storage.credentials import ANONYMOUS, Token
from forestage.storage.endpoint import Endpoint
from forestage.storage.messages import Link, Request, Response, Stream

_CONNECT_SECONDS = 20
_RECEIVE_BUFFER = 512 * 1024
_SEND_BUFFER = 256 * 1024
_LARGEST_MULTIPLEXED = 256 * 1024
_NO_HEADERS: dict[str, str] = {}


class Handle:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pieces: list[bytes] = []
        self._headers = _NO_HEADERS
        self._sent_headers: tuple[str, ...] | None = None
        self.multiplexed: bool | None = None
        self._succeeding = False
        self._is_plain = True
        self.token = ANONYMOUS
        self.request = Request("")
        self.task: Any = None
        # What the request's own sink or stream raised.
        self.error: BaseException | None = None
        self.moved = self.quiet_ticks = 0

        self.curl = pycurl.Curl()
        self._configure()

    def _configure(self) -> None:
        curl, endpoint = self.curl, self._endpoint
        self._sent_headers = self.multiplexed = None
        curl.setopt(pycurl.NOSIGNAL, 1)
        curl.setopt(pycurl.CONNECTTIMEOUT, _CONNECT_SECONDS)
        curl.setopt(pycurl.BUFFERSIZE, _RECEIVE_BUFFER)
        curl.setopt(pycurl.PATH_AS_IS, 1)
        curl.setopt(pycurl.USERAGENT, "forestage")
        curl.setopt(pycurl.WRITEFUNCTION, self._pieces.append)
        if endpoint.is_local:
            # A company's proxy cannot reach an emulator on this machine.
            curl.setopt(pycurl.PROXY, "")
        if endpoint.ca_file:
            curl.setopt(pycurl.CAINFO, endpoint.ca_file)
        if endpoint.ca_folder:
            curl.setopt(pycurl.CAPATH, endpoint.ca_folder)
        else:
            curl.unsetopt(pycurl.CAPATH)

    def prepare(self, request: Request, token: Token, may_multiplex: bool) -> None:
        self.request = request
        self.moved = self.quiet_ticks = 0
        if isinstance(request.body, Stream):
            # pycurl has no other way to take back POSTFIELDS, which would win over the stream.
            self.curl.reset()
            self._configure()
        self.curl.setopt(pycurl.URL, self._endpoint.url + request.path)
        # Small requests cost less CPU on shared HTTP/2 connections. A large one can fill a connection alone.
        body = request.body or b""
        is_small = not request.sink and isinstance(body, bytes) and len(body) <= _LARGEST_MULTIPLEXED
        if (multiplexed := may_multiplex and is_small) != self.multiplexed:
            self.multiplexed = multiplexed
            version = pycurl.CURL_HTTP_VERSION_2TLS if multiplexed else pycurl.CURL_HTTP_VERSION_1_1
            self.curl.setopt(pycurl.HTTP_VERSION, version)
            self.curl.setopt(pycurl.PIPEWAIT, multiplexed)
        if request.headers != self._sent_headers or token is not self.token:
            self._set_headers(request.headers, token)
        if request.sink or request.wants_headers:
            self._is_plain = False
            self._headers = {}
            self.curl.setopt(pycurl.HEADERFUNCTION, self._take_header)
            if request.sink:
                self.curl.setopt(pycurl.WRITEFUNCTION, self._pour_into(request.sink))
        if request.method == "POST":
            self._set_body(body)
        elif request.method != "GET":
            self.curl.setopt(pycurl.CUSTOMREQUEST, request.method)

    def finish(self, link: Link, failure: tuple[int, str]) -> Response:
        """The response. The handle is left ready for a plain GET, and holds on to no body."""
        curl = self.curl
        status = 0 if failure[0] else curl.getinfo(pycurl.RESPONSE_CODE)
        response = Response(link, status, b"".join(self._pieces), self._headers, failure)
        self._pieces.clear()
        if not self._is_plain:
            self._is_plain = True
            self._headers = _NO_HEADERS
            curl.unsetopt(pycurl.HEADERFUNCTION)
            curl.setopt(pycurl.WRITEFUNCTION, self._pieces.append)
        if self.request.method == "POST":
            self.request = _IDLE
            curl.setopt(pycurl.POSTFIELDS, b"")
            curl.setopt(pycurl.HTTPGET, 1)
        elif self.request.method != "GET":
            curl.unsetopt(pycurl.CUSTOMREQUEST)
        return response

    def spoke_http2(self) -> bool:
        return bool(self.curl.getinfo(pycurl.INFO_HTTP_VERSION) == pycurl.CURL_HTTP_VERSION_2_0)

    def bytes_moved(self) -> int:
        return int(self.curl.getinfo(pycurl.SIZE_DOWNLOAD_T) + self.curl.getinfo(pycurl.SIZE_UPLOAD_T))

    def _set_headers(self, headers: tuple[str, ...], token: Token) -> None:
        self._sent_headers, self.token = headers, token
        lines = ["Expect:", "Accept:", *headers]
        if token.value:
            lines.append(f"Authorization: Bearer {token.value}")
        if self._endpoint.billing_project:
            lines.append(f"X-Goog-User-Project: {self._endpoint.billing_project}")
        self.curl.setopt(pycurl.HTTPHEADER, lines)

    def _set_body(self, body: bytes | Stream) -> None:
        if isinstance(body, bytes):
            self.curl.setopt(pycurl.POSTFIELDS, body)
            return

        def read(size: int) -> bytes | int:
            try:
                return body.read(size)
            except BaseException as error:
                self.error = error
                return pycurl.READFUNC_ABORT

        self.curl.setopt(pycurl.POST, 1)
        self.curl.setopt(pycurl.POSTFIELDSIZE_LARGE, body.size)
        self.curl.setopt(pycurl.UPLOAD_BUFFERSIZE, _SEND_BUFFER)
        self.curl.setopt(pycurl.READFUNCTION, read)

    def _take_header(self, line: bytes) -> None:
        if line.startswith(b"HTTP/"):
            self._succeeding = line.split()[1].startswith(b"2")
            self._headers.clear()
            return
        name, _, value = line.decode("latin-1").partition(":")
        name, value = name.lower(), value.strip()
        self._headers[name] = f"{self._headers[name]},{value}" if name in self._headers else value

    def _pour_into(self, sink: Callable[[bytes, dict[str, str]], None]) -> Callable[[bytes], int | None]:
        headers = self._headers

        def write(piece: bytes) -> int | None:
            try:
                if self._succeeding:
                    sink(piece, headers)
                else:
                    self._pieces.append(piece)
            except BaseException as error:
                self.error = error
                return 0
            return None

        return write


_IDLE = Request("")
