"""Prefetch datasets from GCS onto local SSD, train on Kubeflow, and stage the results back."""

import os
from pathlib import Path


def fetch(uri: str, cache_dir: str | os.PathLike[str] | None = None) -> Path:
    """A verified, read-only local copy of a pinned dataset, a job's results or any gs:// folder."""
    from forestage.cache.prefetch import prefetch
    from forestage.storage.uri import Uri

    return prefetch(Uri.parse(uri), Path(cache_dir) if cache_dir else user_cache_dir() / "datasets").path


def user_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "forestage"
