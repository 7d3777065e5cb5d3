import json
import subprocess
import sys

import pytest
import yaml

from forestage.errors import ForestageError
from forestage.templates.app import evaluate_file, render_components
from forestage.templates.prototypes import find_prototype
from forestage.templates.render import render
from tests.templates.jobs import JOB, job, trainer

KSONNET = """\
// @apiVersion 0.1
// @name io.ksonnet.pkg.simple-service
// @description A service, described
//   on two lines.
// @param name string The name
// @optionalParam port number 80 The port
// @optionalParam target numberOrString http The target port
// @optionalParam cloud string null Not one of forestage's
// @optionalParam selector object {"app":"web"} The pods

local k = import "k.libsonnet";
local parts = import "shop/web/parts.libsonnet";
k.core.v1.list.new([parts.service(import "param://name", import 'env://namespace') {
  spec: {
    ports: [{ port: params.port, targetPort: params.target }],
    selector: params.selector + { cloud: params.cloud },
  },
}])
"""
PARTS = (
    "{ service(name, ns):: { apiVersion: 'v1', kind: 'Service', metadata: { name: name, namespace: ns } } }"
)
WRAPPER = """\
// @name example.team-job
// @paramsFrom tfjob
// @optionalParam gpus count 4 GPUs for each worker.
function(params) (import 'prototypes/tfjob.jsonnet')(params { labels+: { team: 'vision' } })
"""


@pytest.fixture
def folder(tmp_path):
    package = tmp_path / "vendor/shop/web"
    (package / "prototypes").mkdir(parents=True)
    (package / "prototypes/service.jsonnet").write_text(KSONNET, encoding="utf-8-sig", newline="\r\n")
    (package / "parts.libsonnet").write_text(PARTS)
    return tmp_path


def test_a_ksonnet_prototype_renders_unchanged(folder):
    assert find_prototype("simple-service", [folder]).description == "A service, described on two lines."
    params = {"name": "00", "port": "8080", "target": "90"}
    assert render("pkg.simple-service", params, folders=[folder], env={"namespace": "shop"}) == [
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "00", "namespace": "shop"},
            "spec": {
                "ports": [{"port": 8080, "targetPort": 90}],
                "selector": {"app": "web", "cloud": "null"},
            },
        }
    ]


def test_a_users_prototype_inherits_parameters_and_changes_a_default():
    rendered = render("team-job", JOB, sources={"prototypes/team-job.jsonnet": WRAPPER})
    assert rendered == [job(gpus=4, labels={"team": "vision"})]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("// @name a\n\n{ a: b }", r"^prototypes/mine.jsonnet:3: Unknown variable: b$"),
        ("// @name a\n{\n  a: params.nope,\n}", r"^prototypes/mine.jsonnet:3: field does not exist: nope"),
        (
            "\n(import 'broken.libsonnet').a",
            r"^lib/broken.libsonnet:2: no good\n  from prototypes/mine.jsonnet:2$",
        ),
        ("\nlocal f(n) = 1 + f(n + 1);\nf(0)", r"^prototypes/mine.jsonnet:2: runaway recursion"),
        ("\nimport 'gone.libsonnet'", r"^prototypes/mine.jsonnet:2: couldn't open import"),
        ("\n(import 'k.libsonnet').apps", "put ksonnet-lib's k.libsonnet"),
        (
            "// @name a\n// @parm a string A\n{}",
            r"mine.jsonnet:2: unknown directive 'parm'. Did you mean 'param'",
        ),
        ("// @param a strng A\n{}", "Did you mean 'string'"),
        ("// @optionalParam a string x\n{}", "expected @optionalParam <name> <type> <default> <description>"),
        ("// @optionalParam a number x A\n{}", "the default is wrong"),
        ("// @paramsFrom mine\n{}", "no other prototype"),
        ("42", "gave 42 where an object"),
    ],
)
def test_an_error_names_the_users_file_and_line(text, said):
    sources = {"prototypes/mine.jsonnet": text, "lib/broken.libsonnet": "{\n  a: error 'no good',\n}"}
    with pytest.raises(ForestageError, match=said):
        render("mine", {}, sources=sources)


def test_a_loop_that_never_fills_the_stack_is_stopped_too():
    program = """
from forestage.templates.evaluator import Evaluator, Library
Evaluator(Library()).run("loop.jsonnet", "local f(n) = f(n + 1) tailstrict; f(0)", seconds=0.1)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "loop.jsonnet is still being evaluated after 0.1 s" in done.stderr


def test_components_render_together_as_they_would_alone(folder, monkeypatch):
    monkeypatch.setattr("forestage.templates.app._COMPONENTS_PER_THREAD", 2)
    texts = {f"job{n}": find_prototype("tfjob").component(f"job{n}") for n in range(4)}
    texts["web"] = find_prototype("service", [folder]).component("web")
    files = {name: folder / f"{name}.jsonnet" for name in texts}
    for name, text in texts.items():
        files[name].write_text(text)
    params = {
        name: JOB | {"name": name, "workers": "2", "mixin": "{ metadata+: { labels+: { a: 'b' } } }"}
        for name in texts
    }
    params["web"] = find_prototype("service", [folder]).defaults | {"name": "web"}
    rendered = render_components(files, params, {"namespace": "default"}, folders=[folder])
    assert rendered["job3"] == [job(**params["job3"])]
    assert rendered["web"] == render("service", {"name": "web"}, folders=[folder])

    files["job1"].write_text("\n\n{ a: error 'no good' }")
    with pytest.raises(ForestageError, match=r"job1.jsonnet:3: no good"):
        render_components(dict(list(files.items())[:3]), params, {})


def test_render_takes_files_then_pairs(forestage, tmp_path):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(JOB | {"workers": 5}))
    result = forestage("render", "tfjob", "-f", tmp_path / "job.yaml", "--cloud", "AKS", "-p", "workers=2")
    assert list(yaml.safe_load_all(result.stdout)) == [job(cloud="aks", workers=2, detached=True)]


def test_render_says_which_image_the_agent_falls_back_on(forestage):
    result = forestage("render", "tfjob", "-p", "name=a", "-p", "image=trainer:1", "-o", "json")
    assert trainer(json.loads(result.stdout))["image"] == "trainer:1"
    assert "the agent runs from trainer:1" in result.stderr


def test_render_runs_the_checks_of_a_machine_type(forestage):
    pairs = ["name=a", "image=b", "gpus=4", "machine_type=g2-standard-4"]
    result = forestage("render", "tfjob", *(f"-p{pair}" for pair in pairs))
    assert (result.exit_code, result.stdout) == (1, "")
    assert "g2-standard-4" in result.stderr


def test_list_and_describe_show_what_the_headers_say(forestage, folder):
    listed = forestage("prototype", "list", "-J", folder).stdout
    assert {"mpijob", "service"} <= {line.split()[0] for line in listed.splitlines()}
    assert (
        "port (number, default 80)\n      The port"
        in forestage("prototype", "describe", "service", "-J", folder).stdout
    )
    assert "Did you mean 'mpijob'" in forestage("prototype", "describe", "mpi-job").stderr


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("service", {"name": 'a"b', "port": "81"}),
        ("tfjob", JOB | {"command": "a -J b", "mixin": "{ spec+: { a: 1 } } // end"}),
    ],
)
def test_a_preview_evaluates_to_what_render_gives(forestage, folder, name, params):
    flags = [f"--{key}={value}" for key, value in params.items()]
    (folder / "preview.jsonnet").write_text(
        forestage("prototype", "preview", name, "-J", folder, *flags).stdout
    )
    value = evaluate_file(folder / "preview.jsonnet", folders=[folder])
    assert (value["items"] if name == "service" else value) == render(name, params, folders=[folder])
