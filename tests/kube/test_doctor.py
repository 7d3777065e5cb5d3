from click.testing import CliRunner

from forestage.cli.main import main
from tests.kube.fake_api import refusal


def doctor(*arguments):
    return CliRunner().invoke(main, ["doctor", *arguments], catch_exceptions=False)


def test_without_a_cluster_it_says_how_to_name_one_and_still_tries_the_bucket(gcs):
    done = doctor("--bucket", "gs://b/results")
    assert done.exit_code == 1
    problem, fix, bucket = (line.split() for line in done.stdout.splitlines())
    assert (problem[:2], fix[:3], bucket[:2]) == (
        ["blocking", "cluster"],
        ["fix:", "Set", "KUBECONFIG"],
        ["ok", "bucket"],
    )
    assert gcs.names("b") == []


def test_an_old_cluster_is_blocking(server):
    server.routes["/version"] = {"gitVersion": "v1.27.3"}
    done = doctor()
    assert done.exit_code == 1 and "1.29" in done.stdout


def test_a_cluster_that_lets_nobody_in_is_not_ok(server):
    server.routes["/api/v1"] = refusal(403, 'forbidden: User "system:anonymous" cannot get path')
    assert doctor().exit_code == 1
