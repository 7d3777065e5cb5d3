"""Runs the examples that the docs mark with `<!-- test -->`, and checks their links."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {str(page.relative_to(ROOT)): page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLE = re.compile(r"^<!-- test -->\n```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "name", [name for name, page in PAGES.items() if "<!-- test -->" in page.read_text()]
)
def test_examples_run(name, gcs, tmp_path, monkeypatch):
    monkeypatch.setenv("FORESTAGE_IMAGE", "registry.example/forestage:0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    gcs.create_bucket("my-bucket")
    for path in ("labels.csv", "cats/1.jpg", "cats/2.jpg", "dogs/1.jpg"):
        gcs.put("my-bucket", f"train/{path}", path.encode())
    text = PAGES[name].read_text()
    examples = EXAMPLE.findall(text)
    assert len(examples) == text.count("<!-- test -->\n")
    # One shell for the page, so that an example can use the folder and variables that an earlier one left.
    script = []
    for number, (language, code) in enumerate(examples):
        if language == "python":
            (tmp_path / f"example_{number}.py").write_text(code)
        script.append(code if language == "sh" else f"'{sys.executable}' '{tmp_path}/example_{number}.py'")
    (tmp_path / "work").mkdir()
    line = ["bash", "-euxc", "\n".join(script)]
    done = subprocess.run(line, cwd=tmp_path / "work", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for path, heading in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name for name in PAGES if name != "README.md" and f"({name})" not in readme] == []


@pytest.mark.slow
def test_the_example_notebook_runs(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(tmp_path)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("text/html" in output.get("data", {}) for output in outputs)
    assert "forestage-mpi" in (tmp_path / "mpi.yaml").read_text()
