"""jsonnet/ with nothing of forestage's Python, under both evaluators."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import _jsonnet
import pytest

from forestage.templates.library import BUILT_IN, Library
from forestage.templates.prototypes import find_prototype, list_prototypes
from forestage.templates.render import render
from tests.templates.jobs import AWKWARD, CLOUDS, EVERYTHING, JOB, VARIANTS, caches_of, on

TOOLS = os.pathsep.join([str(Path(__file__).parents[2] / ".tools/bin"), os.environ["PATH"]])
FILES = sorted(BUILT_IN.rglob("*sonnet"))
OTHERS = {
    "lease": {"name": "lease"},
    "local-pv": {"namespace": "team"},
    "role": {},
    "trainjob-runtime": {"agent_image": "forestage:1"},
    "warm": {"name": "warm", "data": "gs://b/train", "agent_image": "forestage:1"},
}


def plain(text):
    return json.loads(_jsonnet.evaluate_snippet("main.jsonnet", text, jpathdir=[str(BUILT_IN)]))


def call(prototype, params):
    return f"(import 'prototypes/{prototype}.jsonnet')({json.dumps(params)})"


def go(tool, *arguments, stdin=None):
    program = shutil.which(tool, path=TOOLS)
    assert program, f"{tool} is missing: run .ci/tools"
    done = subprocess.run([program, *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_python_and_jsonnet_read_the_same_defaults():
    prototypes = list_prototypes()
    read = ",".join(f"'{each.name}': read(importstr 'prototypes/{each.name}.jsonnet')" for each in prototypes)
    assert plain(
        "local read(text) = local all = (import 'lib/header.libsonnet').defaults(text);"
        f"{{[name]: all[name].default for name in std.objectFields(all) if 'type' in all[name]}}; {{{read}}}"
    ) == {each.name: each.defaults for each in prototypes}


def test_plain_jsonnet_knows_every_cloud_and_takes_one_as_an_object():
    assert plain("std.objectFields(import 'lib/clouds.libsonnet')") == sorted(Library().clouds)
    text = (
        f"(import 'prototypes/mpijob.jsonnet')({json.dumps(JOB)} + {{cloud: import 'clouds/eks.libsonnet'}})"
    )
    assert plain(text) == render("mpijob", JOB | {"cloud": "eks"})


@pytest.mark.parametrize(
    ("params", "said"),
    [
        ({"wokers": 2}, "unknown parameter: wokers"),
        ({"workers": "2"}, "workers must be of type number"),
        ({"gpus": 0.5}, "gpus must be a whole number"),
        ({"cloud": "gek"}, "unknown cloud gek"),
        ({"memory": "16GB"}, "16GB is not"),
        ({"image": None}, "image is required"),
    ],
)
def test_plain_jsonnet_refuses_mistakes_too(params, said):
    with pytest.raises(RuntimeError, match=said):
        plain(call("tfjob", JOB | params))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*VARIANTS, *OTHERS])
def test_go_gives_what_render_gives(name):
    prototype, params = VARIANTS.get(name, (name, {}))
    cases = (
        [OTHERS[name]]
        if name in OTHERS
        else [
            JOB | EVERYTHING | params | on(cloud) | {"cache": cache, "command": AWKWARD}
            for cloud in CLOUDS
            for cache in caches_of(cloud)
        ]
    )
    calls = ",".join(call(prototype, find_prototype(prototype).coerce(case)) for case in cases)
    by_go = json.loads(go("jsonnet", "-J", BUILT_IN, "-", stdin=f"[{calls}]"))
    assert by_go == [render(prototype, case) for case in cases]


@pytest.mark.slow
def test_a_vendored_copy_renders_from_top_level_arguments(tmp_path):
    shutil.copytree(BUILT_IN, tmp_path / "vendor/forestage")
    prototype = tmp_path / "vendor/forestage/prototypes/tfjob.jsonnet"
    assert json.loads(go("jsonnet", "--tla-code", f"params={json.dumps(JOB)}", prototype)) == render(
        "tfjob", JOB
    )


@pytest.mark.slow
def test_every_file_is_formatted_and_lints_clean():
    for path in FILES:
        assert go("jsonnetfmt", path) == path.read_text(), f"run: jsonnetfmt -i {path}"
        go("jsonnet-lint", path)
