"""The command line and environment of each contestant."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import install
from benchmarks.buckets import Model, Storage
from benchmarks.datasets import MIB
from benchmarks.workloads import Workload
from forestage.storage.uri import Uri

FORESTAGE = [sys.executable, "-m", "forestage"]
_RCLONE_FLAGS = [
    "--transfers=256",
    "--checkers=64",
    "--fast-list",
    "--multi-thread-streams=16",
    "--buffer-size=0",
]
_RCLONE_S3_FLAGS = [
    "--s3-provider=GCS",
    "--s3-no-check-bucket",
    "--s3-no-head",
    "--s3-chunk-size=16M",
    "--s3-upload-concurrency=16",
]
_RCLONE_GCS_FLAGS = ["--gcs-no-check-bucket", "--gcs-bucket-policy-only"]
_INHERITED_BY_NO_TOOL = ("AWS_", "RCLONE_", "CLOUDSDK_", "GOOGLE_", "S3_")


@dataclass(frozen=True)
class Tool:
    title: str
    program: str
    http2: bool = False
    packs: bool = False
    flags: tuple[str, ...] = ()

    @property
    def is_peer(self) -> bool:
        return self.program != "forestage"

    def _uses_s3_api(self, workload: Workload) -> bool:
        """rclone speaks both. Its JSON backend downloads faster, but takes a 16 MiB buffer for each upload
        and cannot send one file in parallel."""
        if self.program == "rclone" and workload.action == "upload":
            return workload.dataset.size < MIB or workload.dataset.count == 1
        return self.program == "s5cmd"

    def command(self, workload: Workload, storage: Storage, remote: Uri, local: Path) -> list[str]:
        uploads, syncs = workload.action == "upload", workload.action in ("warm", "changed")

        def ordered(there: str, here: str) -> list[str]:
            return [here, there] if uploads else [there, here]

        if self.program == "forestage":
            if uploads:
                return [*FORESTAGE, "stage-out", str(local), str(remote)]
            packs = ["--packs", str(storage.packs)] if self.packs else []
            return [*FORESTAGE, "prefetch", str(remote), "--cache-dir", str(local), *packs]
        if self.program == "transfer-manager":
            script = str(Path(__file__).with_name("transfer_manager.py"))
            return [sys.executable, "-P", script, *ordered(str(remote), str(local))]
        start, key = install.program(self.program), f"{remote.bucket}/{remote.name}"
        endpoint = storage.endpoint or "https://storage.googleapis.com"
        if self.program == "gcloud":
            verb = "rsync" if syncs else "cp"
            paths = [str(remote), str(local)] if syncs else ordered(f"{remote}/", f"{local}/")
            paths[0] += "" if syncs else "*"
            return [start, "storage", verb, "--recursive", "--no-user-output-enabled", *paths]
        if self.program == "s5cmd":
            options = ["--log", "error", "--endpoint-url", endpoint, *self.flags]
            options += ["--no-sign-request"] if storage.endpoint else []
            paths = ordered(f"s3://{key}/{'' if uploads else '*'}", f"{local}/")
            return [start, *options, "sync" if syncs else "cp", "-c", "16", *paths]
        options = ["--config=", *([] if self.http2 else ["--disable-http2"])]
        if self._uses_s3_api(workload):
            options += [*_RCLONE_S3_FLAGS, f"--s3-endpoint={endpoint}"]
            options += [] if storage.endpoint else ["--s3-env-auth"]
        else:
            options += [*_RCLONE_GCS_FLAGS, f"--gcs-endpoint={endpoint}/storage/v1/"]
            options += ["--gcs-anonymous" if storage.endpoint else "--gcs-env-auth"]
        backend = "s3" if self._uses_s3_api(workload) else "gcs"
        return [start, "copy", *_RCLONE_FLAGS, *options, *ordered(f":{backend}:{key}", str(local))]

    def environment(self, workload: Workload, storage: Storage, scratch: Path) -> dict[str, str]:
        env = local_environment(storage, scratch) if storage.endpoint else dict(os.environ)
        env |= {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": "auto",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
            "CLOUDSDK_CORE_DISABLE_PROMPTS": "true",
        }
        if self.program == "s5cmd" and not self.http2:
            env["GODEBUG"] = "http2client=0"
        if isinstance(storage, Model) and workload.action == "upload":
            # The model has no CPU to spare for the MD5 that gcloud would compare.
            env["CLOUDSDK_STORAGE_CHECK_HASHES"] = "never"
        if self.program in ("rclone", "gcloud"):
            env.pop("STORAGE_EMULATOR_HOST", None)
        return env

    def obstacle(self, workload: Workload, storage: Storage) -> str:
        """Why it cannot take part, or ""."""
        if self._uses_s3_api(workload) and not storage.endpoint and "AWS_ACCESS_KEY_ID" not in os.environ:
            return "it needs an HMAC key in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        if self.program == "transfer-manager" and workload.action in ("warm", "changed"):
            return "it cannot tell what changed"
        if self.packs and (workload.action != "download" or workload.dataset.size > MIB):
            return "packs are for downloading small files"
        return ""


TOOLS = {
    "forestage": Tool("forestage", "forestage"),
    "forestage-packs": Tool("forestage, packs", "forestage", packs=True),
    "s5cmd": Tool("s5cmd HTTP/1.1", "s5cmd"),
    "s5cmd-h2": Tool("s5cmd HTTP/2", "s5cmd", http2=True),
    # As many requests in flight as forestage has on two cores.
    "s5cmd-wide": Tool("s5cmd HTTP/2, 768 workers", "s5cmd", http2=True, flags=("--numworkers", "768")),
    "rclone": Tool("rclone HTTP/1.1", "rclone"),
    "rclone-h2": Tool("rclone HTTP/2", "rclone", http2=True),
    "gcloud": Tool("gcloud storage", "gcloud"),
    "transfer-manager": Tool("transfer manager", "transfer-manager"),
}


def local_settings(storage: Storage, scratch: Path) -> dict[str, str]:
    """Points every tool at the local server, with none of the user's credentials and no metadata lookups."""
    settings = {
        "STORAGE_EMULATOR_HOST": storage.endpoint,
        "GOOGLE_APPLICATION_CREDENTIALS": str(scratch / "no-credentials.json"),
        "NO_GCE_CHECK": "true",
        "CLOUDSDK_CONFIG": str(scratch / "gcloud"),
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": f"{storage.endpoint}/storage/v1/",
        "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_PROJECT": "bench",
    }
    if storage.certificate:
        bundles = (
            "SSL_CERT_FILE",
            "REQUESTS_CA_BUNDLE",
            "CURL_CA_BUNDLE",
            "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
        )
        settings |= dict.fromkeys(bundles, storage.certificate)
    return settings


def local_environment(storage: Storage, scratch: Path) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_INHERITED_BY_NO_TOOL) and not name.lower().endswith("_proxy")
    }
    return inherited | local_settings(storage, scratch) | {"HOME": str(scratch)}
