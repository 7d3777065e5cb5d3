import pytest

from forestage.components import use_image


@pytest.fixture(autouse=True)
def _own_folders_and_image(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("FORESTAGE_IMAGE", "registry.example/forestage:1")
    yield
    use_image("")
