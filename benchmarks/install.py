"""The programs that the benchmark needs, put into .tools/ on first use."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from forestage.errors import ForestageError
from forestage.progress import log

ROOT = Path(__file__).resolve().parent.parent
_TOOLS = ROOT / ".tools"
# Each program's environment under .tools/, and the conda-forge packages in that.
_ENVIRONMENTS = {
    "s5cmd": ("peers", ["s5cmd", "rclone"]),
    "rclone": ("peers", ["s5cmd", "rclone"]),
    "gcloud": ("gcloud", ["google-cloud-sdk"]),
    "go": ("go", ["go-nocgo"]),
}


def program(name: str) -> str:
    environment, packages = _ENVIRONMENTS[name]
    path = _TOOLS / environment / "bin" / name
    if path.exists():
        return str(path)
    if installer := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        log.info(f"installing {', '.join(packages)} from conda-forge into {_TOOLS / environment}")
        channel = ["--override-channels", "-c", "conda-forge"]
        _run([installer, "create", "-y", "-q", "-p", str(_TOOLS / environment), *channel, *packages])
        return str(path)
    if found := shutil.which(name):
        return found
    raise ForestageError(f"{name} is not installed. Install it, or micromamba, which then fetches it.")


@cache
def model_server() -> str:
    path = str(_TOOLS / "bin/gcs-model")
    go = shutil.which("go") or program("go")
    _run(
        [go, "-C", str(ROOT / "benchmarks/server"), "build", "-buildvcs=false", "-o", path, "."],
        CGO_ENABLED="0",
    )
    return path


def version(name: str) -> str:
    """As its conda package has it: some of these builds do not know their own."""
    environment, packages = _ENVIRONMENTS[name]
    package = name if name in packages else packages[0]
    for record in (_TOOLS / environment / "conda-meta").glob(f"{package}-[0-9]*.json"):
        return record.stem.rsplit("-", 2)[1]
    return "from PATH"


def _run(command: list[str], **env: str) -> None:
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        raise ForestageError(f"`{' '.join(command)}` failed:\n{done.stderr[-2000:]}")
