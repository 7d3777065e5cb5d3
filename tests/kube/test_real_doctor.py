import json

import pytest
from click.testing import CliRunner

from forestage.cli.main import main

pytestmark = pytest.mark.cluster


def doctor(*arguments, kubeconfig=None):
    env = {"KUBECONFIG": str(kubeconfig)} if kubeconfig else {}
    done = CliRunner().invoke(main, ["doctor", "--json", *arguments], env=env, catch_exceptions=False)
    report = json.loads(done.stdout)
    assert done.exit_code == (0 if report["ok"] else 1)
    return report


def about(report, subject):
    return [(each["level"], each["message"]) for each in report["findings"] if each["subject"] == subject]


def test_the_printed_role_cures_what_the_stock_account_lacks(namespace, tmp_path, gcs):
    kubeconfig = namespace.kubeconfig("pipeline-runner", tmp_path)
    before = doctor("--bucket", "gs://b/results", kubeconfig=kubeconfig)
    assert before["ok"] and "list events" in str(about(before, "permissions"))
    assert [about(before, subject)[0][0] for subject in ("bucket", "nodes")] == ["ok", "unknown"]
    assert about(before, "pod security")[0][1].startswith("baseline")
    seen_by_admin = doctor("-n", namespace.name, "--service-account", "pipeline-runner")
    assert about(seen_by_admin, "permissions") == about(before, "permissions")
    namespace.apply(before["role"])
    after = doctor(kubeconfig=kubeconfig)
    assert ([level for level, _ in about(after, "permissions")], after["role"]) == (["ok"], [])


def test_what_stops_every_job_is_blocking(new_namespace, gcs):
    gcs.faults.refuse_writes = True
    report = doctor(
        "-n", new_namespace("restricted").name, "--service-account", "default", "--bucket", "gs://b"
    )
    for subject in ("permissions", "pod security", "bucket"):
        assert about(report, subject)[0][0] == "blocking"
    assert about(doctor("-n", "no-such-namespace"), "namespace")[0][0] == "blocking"
