"""What can be made to go wrong. Every setting may be changed while the server runs."""

import random
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from forestage.emulator.messages import ApiError, Call

# The kinds of call that each fault can strike; None is all of them.
_STRIKES: dict[str, tuple[str, ...] | None] = {
    "too_many_requests": None,
    "server_error": None,
    "reset": None,
    "lost_reply": None,
    "stall": None,
    "short_body": None,
    "flipped_bit": ("read",),
    "flipped_upload": ("upload", "upload_chunk"),
    "partial_chunk": ("upload_chunk",),
}
_PERMISSIONS = {
    "list": "storage.objects.list",
    "delete": "storage.objects.delete",
    "patch": "storage.objects.update",
    "bucket": "storage.buckets.get",
}


@dataclass(slots=True)
class Faults:
    # Rates from 0 to 1. At most one strikes a request.
    too_many_requests: float = 0
    server_error: float = 0
    reset: float = 0
    """The connection is reset before the request takes effect."""
    lost_reply: float = 0
    """The connection is reset after the request took effect."""
    stall: float = 0
    """Half the reply's body, then silence for `stall_seconds`, then a closed connection."""
    short_body: float = 0
    flipped_bit: float = 0
    flipped_upload: float = 0
    partial_chunk: float = 0
    """A resumable upload keeps only a part of the chunk, and says so."""
    kinds: Collection[str] | None = None
    """The kinds of call that the rates apply to, if not all."""
    seed: int = 0
    stall_seconds: float = 3600

    latency: float = 0
    bytes_per_second: float = 0
    """For each connection, in both directions."""
    requests_per_second: float = 0
    """For all clients together. The excess gets 429."""
    object_write_interval: float = 0
    """Seconds before a name may be overwritten; sooner gets 429. GCS allows about one write a second."""

    refuse_writes: bool = False
    denied: Collection[str] = ()
    """Permissions that callers lack, such as storage.objects.list."""
    tokens: Collection[str] | None = None
    """The bearer tokens that are accepted, if any is required."""

    page_size: int = 1000
    empty_pages: bool = False
    """An empty page comes before each page of a listing."""
    rewrite_bytes: int = 0
    """The most that one rewrite call copies, if there is a limit."""

    hook: Callable[[Call], int | str | None] | None = None
    """Called before each request takes effect, on a thread of its own, so it may wait or change the bucket.
    It returns an HTTP status to fail with, the name of one of the rates above, or None."""

    _draws: Counter[str] = field(default_factory=Counter, init=False, repr=False)
    _allowance: float = field(default=0, init=False, repr=False)
    _allowance_time: float = field(default=0, init=False, repr=False)

    def draw(self, call: Call) -> str:
        """The fault for this request, or "". It depends on the seed, the object and how often that was asked
        for, so that a run repeats whatever order concurrent requests arrive in."""
        rates = [
            (fault, rate)
            for fault, kinds in _STRIKES.items()
            if (rate := getattr(self, fault)) and (kinds is None or call.kind in kinds)
        ]
        if not rates or (self.kinds is not None and call.kind not in self.kinds):
            return ""
        key = f"{self.seed} {call.kind} {call.bucket}/{call.name}"
        self._draws[key] += 1
        roll = random.Random(f"{key} {self._draws[key]}").random()
        for fault, rate in rates:
            if (roll := roll - rate) < 0:
                return fault
        return ""

    def allows(self, permission: str) -> bool:
        reads = permission.endswith((".get", ".list"))
        return permission not in self.denied and (reads or not self.refuse_writes)

    def require(self, permission: str) -> None:
        if not self.allows(permission):
            message = (
                f"caller@emulator.invalid does not have {permission} access to the Google Cloud Storage "
                f"object. Permission '{permission}' denied on resource (or it may not exist)."
            )
            raise ApiError(403, "forbidden", message)

    def admit(self, call: Call) -> None:
        """Raises what GCS would answer before it looks at the bucket."""
        if call.fault == "too_many_requests" or self._over_rate():
            raise ApiError(429, "rateLimitExceeded", "The request rate is too high. Please reduce it.")
        if call.fault == "server_error":
            status = (500, 502, 503, 504)[len(self._draws) % 4]
            raise ApiError(status, "backendError", "We encountered an internal error. Please try again.")
        # The address of a resumable upload is its own credential.
        if self.tokens is not None and "upload_id" not in call.query:
            scheme, _, token = call.headers.get("authorization", "").partition(" ")
            if scheme != "Bearer" or token not in self.tokens:
                raise ApiError(401, "authError", "Invalid Credentials")
        if call.kind not in ("permissions", "upload_cancel"):
            usual = "storage.objects.create" if call.writes else "storage.objects.get"
            self.require(_PERMISSIONS.get(call.kind, usual))

    def _over_rate(self) -> bool:
        if not self.requests_per_second:
            return False
        now = time.monotonic()
        earned = (now - self._allowance_time) * self.requests_per_second
        self._allowance = min(self._allowance + earned, max(1, self.requests_per_second / 4))
        self._allowance_time = now
        if self._allowance < 1:
            return True
        self._allowance -= 1
        return False


def flip_a_bit(data: bytes | memoryview) -> bytes:
    damaged = bytearray(data)
    if damaged:
        damaged[len(damaged) // 2] ^= 1
    return bytes(damaged)
