"""Which failures are tried again and when, and what the user is told about the others."""

import json
import random
import time

import pycurl

from forestage.errors import ForestageError
from forestage.progress import log
from forestage.storage.credentials import ANONYMOUS
from forestage.storage.errors import (
    AccessDenied,
    Conflict,
    Corrupted,
    NoSuchBucket,
    NotFound,
    Retained,
    Unavailable,
)
from forestage.storage.messages import Operation, Request, Response
from forestage.storage.uri import Uri

_TRANSIENT = {0, 408, 429, 500, 502, 503, 504}
_UNTRUSTED = {pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE}
_UNREACHABLE = {pycurl.E_COULDNT_CONNECT, pycurl.E_COULDNT_RESOLVE_HOST, pycurl.E_COULDNT_RESOLVE_PROXY}
_SIGNS_OF_RETENTION = (b"retentionPolicyNotMet", b"objectUnderActiveHold", b"cannot be deleted")
_PERMISSIONS = {
    "read": ("storage.objects.get", "roles/storage.objectViewer"),
    "list": ("storage.objects.list", "roles/storage.objectViewer"),
    "write": ("storage.objects.create, and storage.objects.delete to overwrite", "roles/storage.objectUser"),
    "delete": ("storage.objects.delete", "roles/storage.objectUser"),
}

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 8.0
_TOKEN_TRIES = 3
CHECKSUM_TRIES = 8
# An address that has never answered is more likely mistyped than down.
_SECONDS_TO_FIRST_ANSWER = 15
# 429 means "slower", not "no": it is borne for this many retry times after anything last got through.
_THROTTLED_PATIENCE = 5
_SECONDS_BETWEEN_WARNINGS = 10


class Retry:
    """The failures of one action on one object. Each gives the pause before the next try, or raises."""

    def __init__(self, action: str, uri: Uri) -> None:
        self._action = action
        self._uri = uri
        self._rejected_tokens = self._mismatches = 0
        self.progressed()

    def progressed(self) -> None:
        self.failures = 0
        self._failing_since = 0.0

    def after(self, response: Response) -> float:
        if response.status == 401 and self._rejected_tokens < _TOKEN_TRIES - 1:
            self._rejected_tokens += 1
            return _FIRST_DELAY
        if response.status not in _TRANSIENT or response.failure[0] in _UNTRUSTED:
            raise self._refusal(response)
        link, now = response.link, time.monotonic()
        self._rejected_tokens = 0
        self._failing_since = self._failing_since or now
        patience = link.retry_seconds
        if response.status == 429:
            self._failing_since = max(self._failing_since, link.last_success)
            patience *= _THROTTLED_PATIENCE
        elif response.failure[0] in _UNREACHABLE and not link.has_answered:
            patience = min(patience, _SECONDS_TO_FIRST_ANSWER)
        failing_for = now - self._failing_since
        cause = f"cannot {self._action} {self._uri} at {link.url}: {_reason(response)}"
        if failing_for > patience:
            raise Unavailable(f"{cause} (tried for {failing_for:.0f} s).")
        if failing_for > 3 and now - link.last_warning > _SECONDS_BETWEEN_WARNINGS:
            link.last_warning = now
            log.warning(f"{cause}. Still trying.")
        return self._backoff()

    def after_mismatch(self) -> float:
        self._mismatches += 1
        if self._mismatches >= CHECKSUM_TRIES:
            raise mismatch_error(self._action, self._uri)
        return _FIRST_DELAY

    def _backoff(self) -> float:
        self.failures += 1
        return random.uniform(0.5, 1) * min(_FIRST_DELAY * 2.0 ** min(self.failures - 1, 20), _LONGEST_DELAY)

    def _refusal(self, response: Response) -> ForestageError:
        reason, identity = _reason(response), response.link.identity
        cannot = f"cannot {self._action} {self._uri}"
        if response.failure[0] in _UNTRUSTED:
            return ForestageError(f"{cannot}: {reason}. Name the CA bundle to trust in SSL_CERT_FILE.")
        if "requester pays" in reason.lower() or b"userprojectmissing" in response.body.lower():
            return AccessDenied(
                f"{cannot}: it is in a requester pays bucket. Set FORESTAGE_BILLING_PROJECT to the project "
                f"to bill, in which {identity} needs serviceusage.services.use."
            )
        if response.status == 403 and any(sign in response.body for sign in _SIGNS_OF_RETENTION):
            return Retained(f"{cannot}: {reason}. Use a bucket with no retention policy or default hold.")
        if response.status in (401, 403):
            permission, role = _PERMISSIONS[self._action]
            fix = f"That takes {permission} on the bucket, which {role} grants."
            if response.status == 401 or identity == ANONYMOUS.identity:
                fix += (
                    " To sign in, run `gcloud auth application-default login`, set "
                    "GOOGLE_APPLICATION_CREDENTIALS, or give the pod a Workload Identity."
                )
            return AccessDenied(f"{cannot} as {identity}: {reason}. {fix}")
        if response.status == 404:
            if self._action == "list" or "bucket does not exist" in reason:
                return NoSuchBucket(f"{cannot}: the bucket {self._uri.bucket!r} does not exist.")
            return NotFound(f"{cannot}: not found ({reason}).")
        if response.status == 412:
            return Conflict(f"{cannot}: somebody else wrote it first.")
        return ForestageError(f"{cannot}: {reason}.")


def mismatch_error(action: str, uri: Uri) -> Corrupted:
    return Corrupted(
        f"cannot {action} {uri}: its crc32c checksum did not match, try after try. "
        "Something on the way, such as a proxy, changes the bytes."
    )


def call(request: Request, action: str, uri: Uri) -> Operation[Response]:
    """The first successful response to a request that is safe to repeat."""
    retry = Retry(action, uri)
    while True:
        response: Response = yield request
        if 200 <= response.status < 300:
            return response
        yield retry.after(response)


def _reason(response: Response) -> str:
    if not response.status:
        return response.failure[1]
    try:
        message = str(json.loads(response.body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        message = response.body.decode(errors="replace")
    return f"HTTP {response.status} {' '.join(message.split())[:400]}".rstrip(". ")
