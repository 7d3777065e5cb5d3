"""Where requests go and how they are sent, as the environment has it."""

import os
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from forestage.errors import ForestageError
from forestage.units import parse_duration

_CA_FILE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


class Endpoint(NamedTuple):
    url: str
    ca_file: str
    ca_folder: str
    billing_project: str
    retry_seconds: float

    @property
    def is_local(self) -> bool:
        return urlsplit(self.url).hostname in ("localhost", "127.0.0.1", "::1")

    @classmethod
    def from_environment(cls, retry_seconds: float | None = None) -> Self:
        setting = os.environ.get
        url = setting("STORAGE_EMULATOR_HOST", "").strip()
        if url and "://" not in url:
            url = f"http://{url}"
        url = url or setting("FORESTAGE_STORAGE_ENDPOINT") or "https://storage.googleapis.com"
        if not url.startswith(("http://", "https://")):
            raise ForestageError(f"the storage endpoint {url!r} has to start with http:// or https://.")
        bundle = next(filter(None, map(setting, _CA_FILE_VARIABLES)), "")
        ca_file, ca_folder = ("", bundle) if os.path.isdir(bundle) else (bundle, "")
        return cls(
            url.rstrip("/").removesuffix("/storage/v1"),
            ca_file,
            # libcurl parses its CA file once per process, but once per connection if it has a folder too.
            "" if ca_file else ca_folder or setting("SSL_CERT_DIR", ""),
            setting("FORESTAGE_BILLING_PROJECT", ""),
            parse_duration(setting("FORESTAGE_RETRY_TIME") or "2m")
            if retry_seconds is None
            else retry_seconds,
        )
