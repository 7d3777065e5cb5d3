"""Access tokens from Application Default Credentials, renewed before they expire."""

import math
import os
import threading
import time
from datetime import UTC
from functools import cache
from typing import Any, NamedTuple, Protocol

from forestage.storage.errors import AccessDenied

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
# GKE's metadata server hands out its cached token until that has about this long left.
_RENEW_SECONDS_EARLY = 225
_SECONDS_BETWEEN_RENEWALS = 10
_REFRESH_TRIES = 6


class Token(NamedTuple):
    value: str
    renew_at: float
    identity: str

    def __repr__(self) -> str:
        return f"Token(of {self.identity})"


ANONYMOUS = Token("", math.inf, "an anonymous caller")


class Credentials(Protocol):
    def token(self, rejected: Token | None = None) -> Token:
        """A token that is good now. `rejected` is one that GCS has just answered with 401."""


class NoCredentials:
    def token(self, rejected: Token | None = None) -> Token:
        return ANONYMOUS


class DefaultCredentials:
    """Where there are none, requests go out unsigned, which public buckets accept."""

    def __init__(self, key_file: str) -> None:
        self._key_file = key_file
        self._lock = threading.Lock()
        self._google: Any = None
        self._token = ANONYMOUS._replace(renew_at=0)

    def token(self, rejected: Token | None = None) -> Token:
        with self._lock:
            if self._token == rejected or time.time() >= self._token.renew_at:
                try:
                    self._token = self._renew()
                except AccessDenied:
                    if self._token == rejected or not self._token.value:
                        raise
                    # Renewal is early, so the token in hand may well outlast the token server's outage.
                    self._token = self._token._replace(renew_at=time.time() + _SECONDS_BETWEEN_RENEWALS)
            return self._token

    def _renew(self) -> Token:
        import google.auth
        from google.auth import exceptions

        try:
            self._google = self._google or google.auth.default(scopes=[_SCOPE])[0]
        except exceptions.DefaultCredentialsError as error:
            if self._key_file:
                raise AccessDenied(f"GOOGLE_APPLICATION_CREDENTIALS is unusable: {error.args[0]}") from None
            return ANONYMOUS
        try:
            self._refresh()
        except exceptions.GoogleAuthError as error:
            raise AccessDenied(
                f"cannot get an access token for {self._identity()}: {error.args[0]}. On a workstation, run "
                "`gcloud auth application-default login`; in a pod, check its service account or key."
            ) from None
        expiry = self._google.expiry.replace(tzinfo=UTC).timestamp() if self._google.expiry else math.inf
        renew_at = max(expiry - _RENEW_SECONDS_EARLY, time.time() + _SECONDS_BETWEEN_RENEWALS)
        return Token(self._google.token, renew_at, self._identity())

    def _refresh(self) -> None:
        import tenacity
        from google.auth import exceptions
        from google.auth.transport.requests import Request

        def may_pass(error: BaseException) -> bool:
            # Token calls often fail in a pod's first seconds.
            causes = (error, error.__cause__)
            return getattr(error, "retryable", False) or any(
                isinstance(cause, exceptions.TransportError) for cause in causes
            )

        tenacity.Retrying(
            retry=tenacity.retry_if_exception(may_pass),
            stop=tenacity.stop_after_attempt(_REFRESH_TRIES),
            wait=tenacity.wait_exponential(0.5),
            reraise=True,
        )(self._google.refresh, Request())

    def _identity(self) -> str:
        account = getattr(self._google, "service_account_email", "") or getattr(self._google, "account", "")
        return account if "@" in (account or "") else "the Application Default Credentials"


_credentials_for = cache(DefaultCredentials)


def default_credentials() -> Credentials:
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        return NoCredentials()
    return _credentials_for(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS", ""))
