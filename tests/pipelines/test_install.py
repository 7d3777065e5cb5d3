"""The package as users install it, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*line, cwd):
    done = subprocess.run(line, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_renders_and_compiles(origin, tmp_path, monkeypatch):
    source = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone", cwd=tmp_path)
        shutil.rmtree(tmp_path / "clone")
        (source,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/pip", "install", "--quiet", "--no-compile", source, cwd=tmp_path)
    monkeypatch.setenv("PATH", os.defpath)

    assert "Held-out accuracy: 9" in run("env/bin/forestage", "demo", cwd=tmp_path)
    job = ["-p", "name=a", "-p", "image=b", "-p", "command=train"]
    assert "kind: MPIJob" in run("env/bin/forestage", "render", "mpijob", *job, cwd=tmp_path)
    assert "forestage-mpi" in run("env/bin/forestage", "compile", "mpi", cwd=tmp_path)
    assert "boot_disk" in run(
        "env/bin/forestage", "plan", "--machine-type", "g2-standard-8", "--json", cwd=tmp_path
    )
