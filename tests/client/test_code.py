import os
import subprocess

import pytest

from forestage import fetch
from forestage.client import code
from forestage.client.code import ship_code
from forestage.errors import ForestageError
from forestage.storage.uri import Uri

RESULTS = Uri("b", "out")


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def git(folder, *arguments):
    subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)


def shipped(folder, tmp_path):
    copy = fetch(str(ship_code(folder, RESULTS)), tmp_path / "cache")
    return sorted(str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file())


def test_ignored_files_and_secrets_stay_at_home(gcs, tmp_path):
    repo = tmp_path / "repo"
    git(tmp_path, "init", "repo")
    write(repo, {".git/info/exclude": "notes.txt", ".gitignore": "\ufeff*.ckpt\r\n/app/data/\r\n"})
    kept = {"train.py": "", "lib/keep.log": "", "lib/data/x.py": "", "keys.py": "", ".gitignore": "*.log"}
    kept["lib/.gitignore"] = "!keep.log"
    left = dict.fromkeys(
        [
            "notes.txt",
            "a.ckpt",
            "data/x",
            "run.log",
            ".env",
            "lib/.env.prod",
            "id_rsa",
            "tls.key",
            "sub/.git/config",
        ],
        "",
    )
    left |= {"env/pyvenv.cfg": "", "env/lib/x.py": "", "__pycache__/a.pyc": ""}
    left["project-1a2b.json"] = (
        '{"type": "service_account", "private_key": "-----BEGIN PRIVATE KEY-----\\nAAAA"}'
    )
    left["login.json"] = '{"type": "authorized_user", "refresh_token": "1//abc"}'
    write(repo / "app", kept | left)
    os.symlink(".env", repo / "app/settings")
    assert shipped(repo / "app", tmp_path) == sorted(kept)


def test_it_ships_what_git_has_or_would_add(gcs, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    write(tmp_path, {"git/ignore": "tokens.yaml"})
    repo = tmp_path / "repo"
    git(tmp_path, "init", "repo")
    git(repo, "init", "vendored")
    kept = {".gitignore": "!\nconf/**\n!conf/**/\n!*.py\n*.csv\nbuild/", "conf/a/b.py": "", "labels.csv": ""}
    kept |= {"vendored/v.txt": "", "vendored/.gitignore": "*.o"}
    left = ["tokens.yaml", "conf/a/private", "other.csv", "vendored/v.o", "build/out.py", "deleted.py"]
    write(repo, kept | dict.fromkeys(left, ""))
    git(repo, "add", "--force", "labels.csv", "deleted.py")
    (repo / "deleted.py").unlink()
    assert shipped(repo, tmp_path) == sorted(kept)
    assert shipped(repo / "build", tmp_path) == ["out.py"]


def test_a_file_saved_meanwhile_never_stands_for_the_earlier_one(gcs, tmp_path, monkeypatch):
    folder, upload_files = tmp_path / "code", code.upload_files
    write(folder, {"a.py": "1"})
    with monkeypatch.context() as patch, pytest.raises(ForestageError, match="changed while"):
        patch.setattr(
            code, "upload_files", lambda *given: write(folder, {"a.py": "2"}) or upload_files(*given)
        )
        ship_code(folder, RESULTS)
    write(folder, {"a.py": "1"})
    assert (fetch(str(ship_code(folder, RESULTS)), tmp_path / "cache") / "a.py").read_text() == "1"


def test_unchanged_code_is_not_uploaded_again(gcs, tmp_path):
    write(tmp_path, {"a.py": "1"})
    first = ship_code(tmp_path, RESULTS)
    gcs.requests.clear()
    assert ship_code(tmp_path, RESULTS) == first
    assert not [call for call in gcs.calls("upload") if call.name.endswith("a.py")]
    write(tmp_path, {"a.py": "2"})
    assert ship_code(tmp_path, RESULTS) != first


def test_a_folder_that_is_too_large_empty_or_missing_is_refused(gcs, tmp_path):
    with pytest.raises(ForestageError, match="no files to ship"):
        ship_code(tmp_path, RESULTS)
    with pytest.raises(ForestageError, match="not a folder"):
        ship_code(tmp_path / "missing", RESULTS)
    with open(tmp_path / "weights.bin", "wb") as large:
        large.truncate(code.MAX_BYTES + 1)
    with pytest.raises(ForestageError, match=r"weights\.bin"):
        ship_code(tmp_path, RESULTS)
    assert gcs.names("b") == []
