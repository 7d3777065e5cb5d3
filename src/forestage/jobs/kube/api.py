"""The Kubernetes API in plain dicts: any manifest, in any context."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import urllib3
from urllib3.exceptions import HTTPError, MaxRetryError

from forestage.errors import ForestageError
from forestage.jobs.kube.connection import Connection, connect

Object = dict[str, Any]
T = TypeVar("T")

# Every call made here is safe to repeat: a create that did arrive comes back as a conflict.
_RETRY = urllib3.Retry(
    total=7,
    other=1,
    redirect=0,
    backoff_factor=0.25,
    backoff_max=5,
    allowed_methods=None,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
)
_APPLY = "application/apply-patch+yaml"
# Apply reports a misspelt field as an internal error.
_RETRY_APPLY = _RETRY.new(status_forcelist=(429, 502, 503, 504))
_TIMEOUT = urllib3.Timeout(connect=5, read=35)
_CONNECTIONS = 8
# Watches and logs each hold a connection, and urllib3 warns of every one that it cannot take back.
_POOL_SIZE = 128
_SECONDS_BETWEEN_LOGINS = 5


class ApiError(ForestageError):
    """The server said no."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(ForestageError):
    """The server did not answer."""


class NotServed(ForestageError):
    """The cluster does not know this kind of object."""


def together(calls: Iterable[Callable[[], T]]) -> list[T]:
    """The results of calls made side by side. Of several errors, the earliest call's is raised."""
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def reference(api_version: str, kind: str, name: str = "", namespace: str = "") -> Object:
    """Enough of a manifest to name an object or, without a name, a collection."""
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}


def describe(manifest: Object) -> str:
    return f"{manifest['kind']} {manifest['metadata']['name']}"


class Api:
    """Thread-safe. Objects that name no namespace go to `namespace`, else to the context's own."""

    def __init__(self, namespace: str = "", context: str = "", *, server: str = "") -> None:
        """With `server`, refuses a context that leads to any other cluster."""
        self.connection: Connection = connect(context)
        self.server = self.connection.server
        self.namespace = namespace or self.connection.namespace
        if server and server.rstrip("/") != self.server:
            which = f"context {context!r}" if context else "the current context"
            raise ForestageError(
                f"{which} leads to {self.server}, but this is meant for {server}. "
                "Name a context of that cluster."
            )
        self._pool = _pool_for(self.connection)
        self._logging_in = threading.Lock()
        self._logged_in_again = -math.inf
        self._clock_offset = 0.0
        self._resources: dict[str, dict[str, Object]] = {}

    def get(self, manifest: Object) -> Object | None:
        """The live object of this kind and name."""
        return self.find(self.path(manifest))

    def items(self, collection: Object, **query: str | int) -> list[Object]:
        return self.call("GET", self.path(collection, named=False), query)["items"] or []

    def create(self, manifest: Object, *, dry_run: bool = False) -> Object:
        """Unknown fields are refused, where the server would otherwise drop them in silence."""
        return self.call("POST", self.path(manifest, named=False), _write_options(dry_run), manifest)

    def apply(self, manifest: Object, *, dry_run: bool = False) -> Object:
        """Creates or updates by server-side apply. A dry run returns the object as it would be stored."""
        query = {**_write_options(dry_run), "force": "true"}
        return self.call("PATCH", self.path(manifest), query, manifest, _APPLY)

    def patch(self, manifest: Object, changes: Object) -> Object:
        return self.call("PATCH", self.path(manifest), {}, changes, "application/merge-patch+json")

    def delete(self, manifest: Object, *, dry_run: bool = False) -> bool:
        """Whether it was there. What it owns goes in the background. A live object is matched by uid."""
        options: Object = {"propagationPolicy": "Background", "dryRun": ["All"] if dry_run else []}
        if uid := manifest["metadata"].get("uid"):
            options["preconditions"] = {"uid": uid}
        try:
            self.call("DELETE", self.path(manifest), {}, options)
        except ApiError as error:
            if error.status in (404, 409):
                return False
            raise
        return True

    def resources(self, api_version: str) -> dict[str, Object]:
        """What the cluster serves in this API version, by kind. Every account may ask."""
        if api_version not in self._resources:
            listing = self.find(_root(api_version)) or {"resources": []}
            self._resources[api_version] = {
                resource["kind"]: resource for resource in listing["resources"] if "/" not in resource["name"]
            }
        return self._resources[api_version]

    def path(self, manifest: Object, *, named: bool = True) -> str:
        api_version, kind, metadata = manifest["apiVersion"], manifest["kind"], manifest["metadata"]
        resource = self.resources(api_version).get(kind)
        if resource is None:
            raise NotServed(f"{self.server} does not serve {kind} ({api_version}). Install its operator.")
        parts = ["namespaces", metadata.get("namespace") or self.namespace] if resource["namespaced"] else []
        parts.append(resource["name"])
        if named:
            if not metadata.get("name"):
                # Without a name the path would be that of the whole collection.
                raise ForestageError(f"a {kind} needs metadata.name.")
            parts.append(metadata["name"])
        return "/".join([_root(api_version), *(quote(part, safe="") for part in parts)])

    def now(self) -> float:
        """The server's time, to the second, whatever this machine's clock says."""
        return time.time() + self._clock_offset

    def find(self, path: str) -> Object | None:
        try:
            return self.call("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int] = {},
        body: Object | None = None,
        content_type: str = "application/json",
    ) -> Object:
        payload = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        retries = _RETRY_APPLY if content_type == _APPLY else _RETRY
        response = self._send(
            method, path, query, content_type, body=payload, retries=retries, timeout=_TIMEOUT
        )
        try:
            answer: Object = json.loads(response.data)
        except ValueError:
            raise ForestageError(f"{self.server} does not answer as a Kubernetes API server does.") from None
        return answer

    def stream(self, path: str, query: Mapping[str, str | int], *, idle: float) -> urllib3.BaseHTTPResponse:
        """An unread response that may stay silent for `idle` seconds. The caller retries, and closes it."""
        timeout = urllib3.Timeout(connect=5, read=idle)
        return self._send("GET", path, query, "", preload_content=False, retries=False, timeout=timeout)

    def _send(
        self, method: str, path: str, query: Mapping[str, str | int], content_type: str, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        url = f"{self.server}{path}?{urlencode(query)}".removesuffix("?")
        used = self.connection
        try:
            return self._request(method, url, content_type, options)
        except ApiError as error:
            if error.status != 401 or not self._replace_credentials(used):
                raise
        return self._request(method, url, content_type, options)

    def _replace_credentials(self, refused: Connection) -> bool:
        """Whether there are others to try."""
        with self._logging_in:
            due = time.monotonic() > self._logged_in_again + _SECONDS_BETWEEN_LOGINS
            if self.connection is refused and refused.afresh and due:
                self._logged_in_again = time.monotonic()
                fresh = refused.afresh()
                if fresh.server == self.server:
                    self._pool, self.connection = _pool_for(fresh), fresh
            return self.connection is not refused

    def _request(self, method: str, url: str, content_type: str, options: Object) -> urllib3.BaseHTTPResponse:
        headers = {
            "Accept": "application/json, */*",
            "Authorization": self._authorization(),
            "Content-Type": content_type,
            "User-Agent": "forestage",
        }
        try:
            sent = {name: value for name, value in headers.items() if value}
            response = self._pool.request(method, url, headers=sent, redirect=False, **options)
            if response.status >= 300:
                raise self._refusal(response)
        except HTTPError as error:
            cause = error.reason if isinstance(error, MaxRetryError) else error
            raise Unreachable(f"cannot reach the Kubernetes API at {self.server}: {cause}") from None
        if date := response.headers.get("Date"):
            self._clock_offset = parsedate_to_datetime(date).timestamp() - time.time()
        return response

    def _authorization(self) -> str:
        try:
            return self.connection.authorization()
        except Exception as error:  # Each provider of tokens has errors of its own.
            raise Unreachable(f"cannot renew the credentials for {self.server}: {error}") from None

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> ApiError:
        if response.status == 401:
            return ApiError(401, f"{self.server} does not accept these credentials. Log in to it again.")
        try:
            return ApiError(response.status, json.loads(response.data)["message"])
        except (ValueError, KeyError, TypeError):
            return ApiError(response.status, f"{self.server} answered {response.status} {response.reason}")


def if_allowed(read: Callable[[], T]) -> T | None:
    """What `read` gives, or None where this account may not look."""
    try:
        return read()
    except ApiError as error:
        if error.status == 403:
            return None
        raise


def _pool_for(connection: Connection) -> urllib3.PoolManager:
    options = {"maxsize": _POOL_SIZE, **connection.tls}
    return (
        urllib3.ProxyManager(connection.proxy, **options)
        if connection.proxy
        else urllib3.PoolManager(**options)
    )


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _write_options(dry_run: bool) -> dict[str, str]:
    return {
        "fieldManager": "forestage",
        "fieldValidation": "Strict",
        **({"dryRun": "All"} if dry_run else {}),
    }
