"""`apply` in a local environment: real agents, against the emulator."""

import json

import pytest


@pytest.fixture
def train(app, forestage, gcs):
    gcs.put("b", "data/a.txt", b"first")
    return lambda script: forestage("param set train command", json.dumps(["sh", "-c", script]))


def outcome(printed):
    _, what, folder = printed.splitlines()[-1].split(": ")
    return what, folder.removeprefix("gs://b/")


def test_an_edited_component_runs_once_for_each_version_of_its_data(app, forestage, gcs, train):
    train('echo $WORD $(cat "$FORESTAGE_DATA/a.txt") > "$FORESTAGE_OUTPUT/model"')
    forestage("generate role access")
    component = app / "components/train.jsonnet"
    component.write_text(component.read_text().replace("(params)", "(params { env: { WORD: 'edited' } })"))
    assert "train: would be accepted" in forestage("apply default --dry-run")
    assert gcs.names("b", "out") == []

    printed = forestage("apply default")
    assert "access: skipped" in printed
    what, first = outcome(printed)
    assert what == "finished"
    assert gcs.get("b", f"{first}/.forestage/result.json")
    assert outcome(forestage("apply default")) == ("already finished", first)

    gcs.put("b", "data/a.txt", b"second")
    _, second = outcome(forestage("apply default"))
    assert [gcs.get("b", f"{run}/model") for run in (first, second)] == [
        b"edited first\n",
        b"edited second\n",
    ]


def test_a_failed_job_continues_in_a_new_folder_unless_told_to_start_again(app, forestage, gcs, train):
    train('cd "$FORESTAGE_OUTPUT"; test -e checkpoint && exit; echo 1 > new; mv new checkpoint; exit 3')
    failure = forestage("apply default", status=1)
    (kept,) = [name for name in gcs.names("b", "out") if name.endswith("incomplete/checkpoint")]
    assert kept.removesuffix("/checkpoint") in failure
    what, folder = outcome(forestage("apply default"))
    assert (what, gcs.get("b", f"{folder}/checkpoint")) == ("finished", b"1\n")
    assert not kept.startswith(folder)
    assert gcs.get("b", kept) == b"1\n"
    # None of these changes what the job computes.
    forestage("param set train workers 1")
    forestage("param set train agent_image forestage:2")
    component = app / "components/train.jsonnet"
    component.write_text("// A remark.\n" + component.read_text().replace('["train"]', ".train"))
    assert outcome(forestage("apply default")) == ("already finished", folder)
    assert "failed" in forestage("apply default --again", status=1)


def test_a_job_whose_results_would_go_astray_is_refused(app, forestage, gcs):
    component = app / "components/train.jsonnet"
    component.write_text(component.read_text().replace("(params)", "(params { run: 'fixed' })"))
    assert "must pass `results` and `run` on" in forestage("apply default", status=1)
    forestage("param unset train results")
    assert "has no `results`" in forestage("apply default", status=1)
    (app / "components/own.jsonnet").write_text(
        "(import 'prototypes/tfjob.jsonnet')({name: 'a', image: 'b', agent_image: 'c'})"
    )
    assert "// @prototype tfjob" in forestage("apply default -c own", status=1)
    assert gcs.names("b") == []
