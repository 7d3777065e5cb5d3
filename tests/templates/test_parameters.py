import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from forestage.errors import ForestageError
from forestage.templates.names import job_name
from forestage.templates.output import to_yaml
from forestage.templates.paramfile import read_params
from forestage.templates.prototypes import find_prototype
from forestage.templates.reference import reference
from forestage.units import parse_size
from tests.templates.jobs import job

coerce = find_prototype("trainjob").coerce


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        *[("workers", typed, 2) for typed in (2, 2.0, "2", "2.0", " 02 ")],
        *[("run", typed, typed) for typed in ("00", "1.10", "false", "--lr=0.1", "null")],
        ("memory", "16GB", "16G"),
        ("memory", "16 gi", "16Gi"),
        ("memory", "1.5TiB", "1.5Ti"),
        ("data_size", 5e9, "5000000000"),
        ("data_size", "10KB", "10k"),
        ("cpu", 4.0, "4"),
        ("deadline", "1h30m", "5400s"),
        ("spot", "Yes", True),
        ("cache", "HostPath", "hostpath"),
        ("trainer_version", 2.3, "2.3"),
        ("command", "python 'a b.py' $(HOME)", ["python", "a b.py", "$(HOME)"]),
        ("command", "[python, 1.10, 00, on]", ["python", "1.10", "00", "on"]),
        ("command", ["train", 3.0, 0.5], ["train", "3", "0.5"]),
        ("env", "{A: on, B: 1e3, C: 1.10}", {"A": "on", "B": "1e3", "C": "1.10"}),
        ("env", '{"B": 1e3, "C": 1.10}', {"B": "1e3", "C": "1.10"}),
        ("tolerations", "[{key: a, tolerationSeconds: 30.0}]", [{"key": "a", "tolerationSeconds": 30}]),
    ],
)
def test_a_value_gets_its_declared_type(name, typed, meant):
    once = coerce({name: typed})
    assert json.dumps(once) == json.dumps({name: meant})
    assert coerce(once) == once


@pytest.mark.parametrize(
    ("params", "said"),
    [
        ({"workers": 2.5}, "workers: expected a whole number"),
        ({"workers": -1}, "workers: expected a whole number"),
        ({"workers": True}, "workers: expected a number"),
        ({"workers": "1e999999"}, "workers: expected a number"),
        ({"wokers": 2}, "Did you mean 'workers'"),
        ({"cache": "localpv"}, "Did you mean 'local-pv'"),
        ({"memory": "lots"}, "memory: 'lots' is not a size"),
        ({"cpu": "4 cores"}, "Write it like 4"),
        ({"spot": "maybe"}, "true or false"),
        ({"command": "echo 'open"}, "No closing quotation"),
        ({"command": ["a\0b"]}, "NUL"),
        ({"env": "A=1"}, "expected names and values"),
        ({"env": {"A": ["b"]}}, "Put it in quotes"),
    ],
)
def test_a_wrong_value_is_refused_by_name(params, said):
    with pytest.raises(ForestageError, match=said):
        coerce(params)


@given(st.integers(1, 10**6), st.sampled_from(["", "B", "kb", " Ki", "MB", "mi", "g", "GiB", "T"]))
def test_a_size_keeps_its_amount_in_kubernetes_spelling(number, unit):
    spelled = coerce({"shm": f"{number}{unit}"})["shm"]
    assert re.fullmatch(r"\d+([KMGT]i|[kMGT])?", spelled)
    assert parse_size(spelled) == parse_size(f"{number}{unit}")


CLEAN = "run: 1.10\nworkers: 2\nenv:\n  A: on\n  B: 00\n  C: é\n"
AS_JSON = '{\n\t"run": 1.10,\n\t"workers": "2",\n\t"env": {"A": "on", "B": "00", "C": "\\u00e9"}\n}'


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# a note\n---\n{CLEAN.replace('2', chr(34) + '2' + chr(34))}cpu:\n---\n",
        CLEAN.replace("  A: on", "  <<: {A: on, B: hidden}"),
        AS_JSON,
        "\ufeff" + AS_JSON,
        AS_JSON.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(saved):
    assert coerce(read_params(saved)) == {
        "run": "1.10",
        "workers": 2,
        "env": {"A": "on", "B": "00", "C": "é"},
    }


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        ("workers: 1\nworkers: 2", "duplicate key 'workers'"),
        ('{"env": {"A": "1", "A": "2"}}', "duplicate key 'A'"),
        ("a: 1\n---\nb: 2", "2 YAML documents"),
        ("a: 1\nb: [1\n", "job.yaml, line 3: not valid YAML"),
        ("- a\n- b", "must hold names and values"),
        ("run: é".encode("cp1252"), "Save it as UTF-8"),
        ("run: !secret x", "Put the value in quotes"),
        ("run: {{name}}", "a key must be text"),
        ("a: &a [*a]", "levels"),
        pytest.param(LAUGHS, "values", id="aliases"),
        pytest.param("[" * 100_000, "nested too deeply", id="nesting"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(saved, said):
    with pytest.raises(ForestageError, match=said):
        read_params(saved, "job.yaml")


@given(st.text(max_size=100), st.text(max_size=100))
def test_job_names_are_valid_stable_and_distinct(one, other):
    name = job_name(one)
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,34}[a-z0-9])?", name)
    assert job_name(name) == name
    assert (name == job_name(other)) == (one == other)
    assert job_name("x" * 80, one) != job_name("x" * 80, one, other)


def test_job_names_do_not_change_between_releases():
    assert job_name("My_x") == "my-x-e7aed8b3"


@pytest.mark.parametrize("text", ["on", "y", "1e3", "0o17", "1_0", "00", "1.10", "null", "12:30"])
def test_yaml_output_quotes_text_that_looks_like_something_else(text):
    assert to_yaml([{"value": text}]) == f"value: '{text}'\n"


@given(st.text())
def test_yaml_output_reads_back_the_same(text):
    assert yaml.safe_load(to_yaml([{"value": text}])) == {"value": text}


def test_the_reference_page_is_up_to_date():
    page = Path(__file__).parents[2] / "docs/parameters.md"
    assert page.read_text() == reference(), (
        "run: python -m forestage.templates.reference > docs/parameters.md"
    )


def test_padding_and_exponents_change_nothing():
    assert job(name=" mnist ", cpu="5E-01") == job(name="mnist", cpu=0.5)


@pytest.mark.parametrize(
    ("params", "said"),
    [
        ({"data": "gs:///x"}, "parameter data: .* bucket name"),
        ({"inputs": {"vocab": "gs://My Bucket/x"}}, "parameter inputs.vocab"),
        ({"restore_from": "gs://b/old", "results": ""}, "needs results"),
    ],
)
def test_what_would_fail_in_the_pod_is_refused_at_once(params, said):
    with pytest.raises(ForestageError, match=said):
        job(**params)
