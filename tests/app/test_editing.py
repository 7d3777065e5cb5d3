import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forestage.app.editing import edit
from forestage.errors import ForestageError
from forestage.templates.paramfile import read_params_file
from forestage.templates.values import coerce

COMMENTED = """\
# top
a:   # about a
    x:   1.10   # why
    list:
    - one  # first
    - two
    # about y
    y: 'kept'

# about b
b:
"""


@pytest.mark.parametrize(
    ("keys", "value", "old", "new"),
    [
        (["a", "x"], 2, "x:   1.10", "x: 2"),
        (["a", "x"], None, "    x:   1.10   # why\n", ""),
        (["a", "list"], ["é", "1"], "list:\n    - one  # first\n    - two", "list: [é, '1']  # first"),
        (["a", "z"], "gs://b/c", "'kept'\n", "'kept'\n    z: gs://b/c\n"),
        (["a", "y"], None, "    y: 'kept'\n", ""),
        (["b", "x"], "on", "b:\n", "b:\n  x: 'on'\n"),
        (["c", "x"], "1\n2", "b:\n", 'b:\nc:\n  x: "1\\n2"\n'),
    ],
)
@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_only_the_entry_changes(tmp_path, keys, value, old, new, mark, newline):
    def saved(text):
        return (mark + text.replace("\n", newline)).encode()

    path = tmp_path / "params.yaml"
    path.write_bytes(saved(COMMENTED))
    edit(path, keys, value)
    assert path.read_bytes() == saved(COMMENTED.replace(old, new))
    assert list(tmp_path.iterdir()) == [path]


_text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6) | st.sampled_from(
    ["null", "1.10", "yes", "a: b", "# c", "- d", "*e", "a, b", "1e3", "~"]
)
_values = (
    _text
    | st.integers()
    | st.booleans()
    | st.lists(_text, max_size=2)
    | st.dictionaries(_text, _text, max_size=2)
)
_starts = [
    "",
    "# only\n",
    "a: null",
    "---\na: {x: 1}\n",
    '{\n  "a": {"x": 1, "y": [2]}\n}',
    "a:\n  x: |\n    t\n\n",
]


@given(
    st.sampled_from(_starts),
    st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from(["x", "y", "on"]), st.none() | _values), max_size=8
    ),
)
def test_any_series_of_edits_reads_back(start, edits):
    def entries():
        params = coerce("object", read_params_file(path))
        return {(name, key): value for name in params for key, value in (params[name] or {}).items()}

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "params.yaml")
        path.write_text(start)
        expected = entries()
        for name, key, value in edits:
            edit(path, [name, key], value)
            expected[name, key] = value
            assert entries() == {key: value for key, value in expected.items() if value is not None}


@pytest.mark.parametrize(("keys", "value"), [(["b", "x"], 2), (["c", "x"], None), (["a", "y"], 2)])
def test_an_edit_that_would_reach_through_an_alias_is_refused(tmp_path, keys, value):
    text = "a: &all\n  x: 1\n  y: &one 1\nb: *all\nc:\n  <<: *all\n  z: *one\n"
    (path := tmp_path / "params.yaml").write_text(text)
    with pytest.raises(ForestageError, match="anchors"):
        edit(path, keys, value)
    assert path.read_text() == text


def test_a_merged_value_can_be_overridden(tmp_path):
    (path := tmp_path / "params.yaml").write_text("a: &all\n  x: 1\nb:\n  <<: *all\n")
    edit(path, ["b", "x"], 2)
    assert read_params_file(path) == {"a": {"x": "1"}, "b": {"x": "2"}}
