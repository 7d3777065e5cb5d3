"""What the templates tell an agent through its environment."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from forestage.errors import ForestageError
from forestage.storage.uri import Uri
from forestage.units import parse_duration, parse_size

_VERSION = 1


@dataclass(frozen=True)
class Config:
    node: Path
    pod_uid: str
    pod_name: str
    replica: str
    replicas: list[str]
    run: Uri | None
    attempt: int
    inputs: dict[str, Uri]
    code: Uri | None
    shards: list[str]
    packs: Uri | None
    max_cache_size: int | None
    restore_from: Uri | None
    sync_interval: float
    settle: float
    """How long the trainer must outlive a write in place before the file counts as whole."""
    patience: float
    """How long a flush that cannot write holds the pod."""
    detached: bool
    dcgm_url: str
    shared_cache: bool
    local: bool

    @classmethod
    def from_environment(cls, env: Mapping[str, str], *, warm: bool = False) -> Self:
        for name in ("FORESTAGE_AGENT", "FORESTAGE_NODE", *(() if warm else ("FORESTAGE_POD_UID",))):
            if not env.get(name):
                raise ForestageError(
                    f"{name} is not set. The agent runs inside the pods of a job that forestage rendered."
                )
        try:
            job = json.loads(env["FORESTAGE_AGENT"])
            version = job["version"]
        except (ValueError, TypeError, KeyError) as error:
            raise ForestageError(f"FORESTAGE_AGENT is not what the templates write: {error!r}") from None
        if version != _VERSION:
            raise ForestageError(
                f"this job asks for agent version {version}, and the image has version {_VERSION}. "
                "Build agent_image from the release that rendered the job."
            )

        def uri(name: str) -> Uri | None:
            return Uri.parse(job[name]) if job.get(name) else None

        replica = f"{env.get('FORESTAGE_ROLE') or 'worker'}-{env.get('FORESTAGE_INDEX') or 0}"
        replicas = job.get("replicas") or [replica]
        if replica not in replicas and not warm:
            raise ForestageError(
                f"this pod is {replica}, which the job was not rendered with, so nobody would collect its "
                "results. Set the number of replicas with the job's parameters, not with a mixin or by hand."
            )
        interval = parse_duration(job.get("sync_interval") or "60s")
        settle = env.get("FORESTAGE_SETTLE_TIME")
        return cls(
            node=Path(env["FORESTAGE_NODE"]).resolve(),
            pod_uid=env.get("FORESTAGE_POD_UID", ""),
            pod_name=env.get("FORESTAGE_POD_NAME", ""),
            replica=replica,
            replicas=replicas,
            run=uri("run"),
            attempt=int(job.get("attempt", 1)),
            inputs={name: Uri.parse(source) for name, source in job.get("inputs", {}).items() if source},
            code=uri("code"),
            shards=job.get("shards", []),
            packs=uri("packs"),
            max_cache_size=parse_size(job["max_cache_size"]) if job.get("max_cache_size") else None,
            restore_from=uri("restore_from"),
            sync_interval=max(interval, 0.1),
            settle=parse_duration(settle) if settle else min(max(interval / 6, 2), 10),
            patience=parse_duration(env.get("FORESTAGE_FLUSH_PATIENCE") or "30m"),
            detached=bool(job.get("detached")),
            dcgm_url=job.get("dcgm_url", ""),
            shared_cache=bool(job.get("shared_cache")),
            local=env.get("FORESTAGE_LOCAL") == "1",
        )
