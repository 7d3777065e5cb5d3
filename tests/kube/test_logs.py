import pytest

from forestage.jobs.kube.logs import FOLLOWED_PER_ROLE, ContainerLog, JobLogs
from forestage.jobs.kube.pods import read_pod
from tests.kube.fake_api import BREAK, refusal
from tests.kube.objects import at, exited, pod, until


def line(second, nanos, text):
    return f"{at(second)[:-1]}.{nanos:09d}Z ".encode() + text + b"\n"


LINES = [line(1, 1, b"a"), line(2, 5, b"same"), line(2, 5, b"same"), line(2, 3, b"stderr"), line(3, 0, b"z")]
WHOLE = b"".join(LINES)


def since(request):
    return b"".join(each for each in LINES if each[:19].decode() >= request.query.get("sinceTime", "")[:19])


@pytest.mark.parametrize("cut", [5, *(WHOLE.index(each) + len(each) + 3 for each in LINES[:4])])
def test_each_line_is_shown_once_wherever_the_connection_drops(server, api, said, cut):
    first = iter([[WHOLE[:cut], BREAK]])
    server.routes["/log"] = lambda request: next(first, None) or [since(request)]
    followed = ContainerLog(api, "/log", "trainer", "worker-0")
    until(lambda: "[worker-0] z" in said)
    followed.finish()
    followed.wait(10)
    assert said == [f"[worker-0] {text}" for text in ("a", "same", "same", "stderr", "z")]


def test_finishing_cuts_a_stalled_stream_short_and_reads_the_rest(server, api, said):
    def stall():
        yield LINES[0]
        server.closing.wait()

    server.routes["/log"] = lambda request: stall() if request.query["follow"] == "true" else [since(request)]
    followed = ContainerLog(api, "/log", "trainer", "w")
    until(lambda: said)
    followed.finish()
    followed.wait(10)
    assert len(said) == len(LINES)


def test_progress_bars_binary_and_endless_lines_stay_readable(server, api, said):
    endless = line(3, 0, b"x" * 3_000_000 + b"end")
    server.routes["/log"] = [line(3, 1, b"10%\r100%\r"), line(3, 2, b"\xff %s"), endless]
    followed = ContainerLog(api, "/log", "trainer", "w")
    followed.finish()
    followed.wait(10)
    assert said[:2] == ["[w] 100%", "[w] \ufffd %s"]
    assert said[2].endswith("end") and len(said[2]) < 200_000


def test_hundreds_of_pods_open_few_streams_and_last_lines_outlive_the_pod(server, api, said):
    path = "/api/v1/namespaces/team/pods/job-worker-0/log"
    server.routes[path] = lambda request: [since(request)]
    logs = JobLogs(api, "team")
    items = [pod(exited(1), index=index) for index in range(256)]
    for item in items:
        logs.update(read_pod(item, None), item)
    logs.drain(10)
    assert len({route for _, route, *_ in server.requests if route.endswith("/log")}) == FOLLOWED_PER_ROLE
    assert {"[worker-0] z", "[worker-0 agent] z"} <= set(said)
    server.routes[path] = refusal(404)
    assert logs.last_lines(read_pod(items[0], None), items[0], agent=False)[-1] == "z"


@pytest.mark.parametrize("stamp", [b"2030-01-01T20:00:01.5+08:00", b"2030-01-01T07:00:01.000000005-05:00"])
def test_following_resumes_at_the_right_time_on_a_node_with_a_time_zone(server, api, stamp):
    server.routes["/log"] = [stamp + b" a\n"]
    followed = ContainerLog(api, "/log", "trainer", "w")
    until(lambda: len(server.requests) > 1)
    followed.finish()
    followed.wait(10)
    assert server.requests[1][2]["sinceTime"] == "2030-01-01T12:00:01Z"


def test_following_outlasts_the_refusals_of_a_server_that_is_starting(server, api, said):
    first = iter([refusal(403)])
    server.routes["/log"] = lambda request: next(first, None) or [since(request)]
    followed = ContainerLog(api, "/log", "trainer", "w")
    until(lambda: server.requests)
    followed.finish()
    followed.wait(10)
    assert len(said) == len(LINES)
