import pytest
from hypothesis import given
from hypothesis import strategies as st

from forestage.errors import ForestageError
from forestage.results.records import Mark, standing_of
from forestage.results.trees import StoredFile, Tree, merge, parents, publishable_name

REPLICAS = ["chief-0", "worker-0", "worker-1"]
paths = st.lists(st.sampled_from(["a", "b", "worker-0", "worker-1"]), min_size=1, max_size=3).map("/".join)


def stored(content, attempt=1):
    return StoredFile(f"object-{content}", 1, content, content, 0o644, 0, attempt)


@st.composite
def trees(draw):
    files = draw(st.dictionaries(paths, st.builds(stored, st.integers(0, 2), st.integers(1, 2)), max_size=6))
    files = {path: file for path, file in files.items() if files.keys().isdisjoint(parents(path))}
    return Tree(files, draw(st.lists(paths, max_size=2)))


@given(st.fixed_dictionaries(dict.fromkeys(REPLICAS, trees())))
def test_a_merge_loses_no_file_and_fits_on_a_disk(written):
    merged = merge(written, REPLICAS)
    for replica, tree in written.items():
        for path, file in tree.files.items():
            assert merged.tree.files[merged.places[replica][path]].same_content(file)
    for path in (*merged.tree.files, *merged.tree.folders):
        assert merged.tree.files.keys().isdisjoint(parents(path))
    assert merged.tree.files.keys().isdisjoint(merged.tree.folders)
    assert merge(dict(reversed(written.items())), REPLICAS) == merged


def test_a_later_attempt_wins_a_path_even_from_the_chief():
    written = {"chief-0": Tree({"last": stored(1)}), "worker-1": Tree({"last": stored(2, attempt=2)})}
    assert merge(written, REPLICAS).tree.files == {"last": stored(2, attempt=2), "chief-0/last": stored(1)}


@given(st.text(min_size=1, max_size=400), st.integers(150, 1000))
def test_every_path_gets_a_name_that_gcs_takes(path, room):
    name = publishable_name(path + "\udcff\n" * (len(path) % 2), room)
    assert len(name.encode()) <= room
    assert not {"\n", "\r"} & set(name)


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", ""])
def test_a_damaged_sync_cannot_name_a_file_outside_the_output(path):
    with pytest.raises(ForestageError, match="not inside"):
        Tree.from_json(Tree({path: stored(1)}).to_json())


@given(st.permutations([(1, 2, "sending"), (1, 10, "done"), (2, 1, "running"), (2, 2, "vacant")]))
def test_the_standing_does_not_depend_on_the_order_of_a_listing(marks):
    standing = standing_of(Mark.parse(str(Mark("worker-0", *mark))) for mark in marks)
    assert standing.receipt == standing.latest == Mark("worker-0", 1, 10, "done")
