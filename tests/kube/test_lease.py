import time

import pytest

from forestage.jobs.kube import api as api_module
from forestage.jobs.kube.lease import Lease, lease_reference
from tests.kube.fake_api import refusal
from tests.kube.objects import condition, until

PATH = "/apis/batch/v1/namespaces/team/jobs/job-lease"


def stored(age=0, **status):
    started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age))
    metadata = {"name": "job-lease", "uid": "u", "annotations": {"forestage/inputs-hash": "h"}}
    return {"metadata": metadata, "spec": {}, "status": {"startTime": started, **status}}


def deadlines(server):
    return [
        body["spec"]["activeDeadlineSeconds"] for method, _, _, body in server.requests if method == "PATCH"
    ]


def test_the_deadline_follows_the_clusters_clock_and_not_ours(server, api, monkeypatch):
    server.routes[PATH] = stored(age=1000)
    slow_clock = type("time", (), {"time": staticmethod(lambda: time.time() - 3600)})
    monkeypatch.setattr(api_module, "time", slow_clock)
    assert Lease.find(api, "job", "team", "h", 240)
    assert 1240 <= deadlines(server)[0] < 1300


def test_a_lease_is_created_where_it_is_looked_for(server, api):
    server.routes[PATH.removesuffix("/job-lease")] = stored()
    Lease.create(api, "job", "team", "h", 240)
    created = server.requests[-1][-1]
    assert api.path(created) == api.path(lease_reference("job", "team"))
    assert (created["spec"]["parallelism"], created["spec"]["activeDeadlineSeconds"]) == (0, 240)


@pytest.mark.parametrize("ending", ["Failed", "FailureTarget"])
def test_an_expired_lease_is_not_attached_to(server, api, ending):
    server.routes[PATH] = stored(conditions=[condition(ending)])
    assert Lease.find(api, "job", "team", "h", 240) is None
    assert not deadlines(server)


def test_renewal_outlasts_a_refusing_server(server, api, said):
    server.routes[PATH] = refusal(401)
    lease = Lease(api, stored(), 5)
    lease.keep()
    until(lambda: said)
    server.routes[PATH] = stored()
    until(lambda: deadlines(server))
    lease.abandon()
    assert len(said) == 1 and "Cannot renew job-lease" in said[0]


def test_a_renewal_that_comes_a_moment_late_does_not_count(server, api):
    expired = stored(conditions=[condition("FailureTarget")])
    server.routes[PATH] = lambda request: expired if request.command == "PATCH" else stored()
    assert not Lease(api, stored(), 240).renew()


def test_renewal_outlasts_any_error(server, api, said):
    server.routes[PATH] = {"from": "a proxy"}
    lease = Lease(api, stored(), 5)
    lease.keep()
    until(lambda: said)
    server.routes[PATH] = stored()
    until(lambda: deadlines(server))
    lease.abandon()
