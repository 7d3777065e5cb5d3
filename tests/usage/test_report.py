import html
import json
import re
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

from forestage.cli.main import main
from forestage.errors import ForestageError
from forestage.jobs.record import add_to_pipeline_run
from forestage.planning.prices import load_prices
from forestage.storage.client import Client
from forestage.storage.uri import Uri
from forestage.usage.events import EventLog
from forestage.usage.loading import find_run
from forestage.usage.report import build_report
from tests.usage.runs import GIB, T0, InventedRun, preempted_on_the_way, succeeded


def report_command(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)


def settings_advised(run):
    return [advice["setting"] for advice in run.report().to_json()["advice"]]


def test_a_job_is_its_pods_and_a_pod_is_its_trainer_and_overhead():
    totals = succeeded().report().to_json()["totals"]
    cpu = [part["cpu_seconds"] for part in (totals["trainer"], totals["overhead"], totals)]
    assert cpu == [8000, 60, 8060]
    assert totals["network_sent_bytes"] == 104 * GIB
    assert totals["memory_peak_bytes"] == 10 * GIB + GIB // 16
    assert totals["gpu_hours"] == pytest.approx(2 * 2 * 1140 / 3600)
    assert totals["gpu_utilisation"] == pytest.approx(0.9)


def test_gpus_wait_for_the_slowest_replica_s_data():
    run = succeeded(workers=1)
    run.pod("worker-1", prefetch=400, training=700)
    report = run.report(gpu_hour=3.6).to_json()
    assert [pod["data_wait_seconds"] for pod in report["attempts"][0]["replicas"]] == [400, 400]
    assert report["cost"]["gpus_waiting_for_data"] == pytest.approx(1.6)


def test_what_was_not_measured_is_unknown():
    run = succeeded(busy=0)
    for record in run.samples:
        del record["trainer"]["network_sent_bytes"]
    report = run.report()
    totals = report.to_json()["totals"]
    assert (
        totals["network_sent_bytes"] is totals["gpu_utilisation"] is report.to_json()["cost"]["gpus"] is None
    )
    assert not {"network_sent_bytes", "gpu_utilisation"} & report.metrics().keys()
    assert re.search(r"Network sent +unknown +4.0 GiB +unknown", str(report))
    assert "GPU utilisation over time" not in report.to_html()


def test_totals_say_when_they_leave_a_pod_out():
    run = succeeded()
    run.samples.pop()
    assert run.report().to_json()["totals"]["cpu_seconds"] == 4030
    assert "leave out 1 pod" in str(run.report())


def test_a_restarted_agent_does_not_count_its_trainer_or_its_own_files_twice():
    run = succeeded(workers=1)
    again = json.loads(json.dumps(run.samples[0]))
    again["saved"] += 1
    again["trainer"]["cpu_seconds"] = 5000
    again["prefetch"]["fetched_bytes"] = 0
    run.samples.append(again)
    report = run.report().to_json()
    assert (report["totals"]["cpu_seconds"], report["data"]["cache_hit_rate"]) == (5060, 0)


def test_savings_come_from_the_price_list(tmp_path):
    run, listed = succeeded(cached=0.75), load_prices()["bucket"]["other-region"]
    report = run.report(bucket_location="other-region").to_json()
    assert (report["data"]["cache_hit_rate"], report["data"]["bytes_saved"]) == (0.75, 60 * GIB)
    assert report["cost"]["saved"] == pytest.approx(600 * listed["class_b"] + 60 * listed["egress"])
    (tmp_path / "own.toml").write_text("[bucket]\nsame-region.class_b = 1\nsame-region.egress = 0")
    assert run.report(prices=tmp_path / "own.toml").metrics()["cost_saved_usd"] == 600


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ({"prefetch": 5}, []),
        ({"prefetch": 600}, ["cache=local-pv", "packs=gs://…"]),
        ({"prefetch": 600, "job": {"cache": "local-pv", "packs": "gs://b/p"}}, ["shard=true"]),
        ({"prefetch": 5, "reason": "oom"}, ["memory=64Gi"]),
        ({"prefetch": 5, "busy": 30, "cores": 7.8}, ["cpu=16"]),
        ({"prefetch": 5, "cores": 1}, ["cpu=3"]),
    ],
)
def test_advice(run, expected):
    assert settings_advised(succeeded(**run)) == expected


def test_a_small_share_of_many_gpus_is_worth_advice():
    assert settings_advised(preempted_on_the_way(workers=2)) == []
    assert settings_advised(preempted_on_the_way(workers=32))[0] == "cache=local-pv"


def test_a_preempted_job_shows_both_attempts_and_who_caused_the_second():
    report = preempted_on_the_way(workers=2).report()
    assert [attempt["reason"] for attempt in report.to_json()["attempts"]] == ["disrupted", "succeeded"]
    assert "Attempt 1 disrupted (worker-1: preempted)." in str(report)


def test_a_job_that_never_got_a_pod():
    run = InventedRun()
    run.event("submitted", 0)
    assert run.report().to_json()["state"] == "running"
    run.event("ended", 600, reason="failed", message="no node has 2 GPUs")
    report = run.report()
    assert (report.to_json()["totals"]["cpu_seconds"], report.metrics()["wall_seconds"]) == (None, 600)
    assert "no node has 2 GPUs" in report.to_html()


@pytest.mark.parametrize(
    ("ended", "circumstances", "state", "reason"),
    [
        (False, {}, "running", "running"),
        (False, {"silent_for": 3600}, "unknown", "lost"),
        (True, {}, "unknown", "unknown"),
        (True, {"published": True}, "succeeded", "finished"),
    ],
)
def test_a_detached_job_has_only_its_agents_records(ended, circumstances, state, reason):
    run = succeeded(workers=1)
    run.events.clear()
    if not ended:
        del run.samples[0]["marks"]["trainer_ended"], run.samples[0]["marks"]["flush_ended"]
    report = run.report(**circumstances)
    data = report.to_json()
    (pod,) = data["attempts"][0]["replicas"]
    assert (data["state"], pod["reason"], data["totals"]["cpu_seconds"]) == (state, reason, 4030)
    assert (pod["seconds"]["prefetch"], pod["seconds"]["queued"], data["totals"]["gpu_hours"]) == (
        100,
        None,
        None,
    )
    assert "No step watched" in report.to_html()


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.attributes = set(), set()
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)
        self.attributes |= {name for name, _ in attrs}


def test_names_stay_text_and_the_page_loads_nothing():
    name = '<script>alert(1)</script>"onload="x|![a](b)\x1b[2J'
    run = InventedRun(name=name, image=name)
    run.pod(f"{name}-0", reason=name)
    run.event("ended", 2000, reason=name, message=name)
    report = run.report()
    tags = Tags(report.to_html())
    assert not tags.names & {"script", "link", "img"}
    assert not tags.attributes & {"onload", "src", "href"}
    assert name in html.unescape(report.to_html())
    assert Tags(report._repr_html_()).names == {"iframe"}
    assert not re.search(r"(?<!\\)[<\[]|x\|", report.to_markdown())
    assert "\x1b" not in str(report)


@pytest.mark.parametrize("attempts", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_256_replicas_over_a_day_stay_small(attempts):
    report = preempted_on_the_way(workers=256, attempts=attempts).report()
    assert len(report.to_html().encode()) < 2_000_000
    assert len(report.to_markdown()) < 10_000
    assert "preempted" in report.to_markdown()


def test_a_retried_step_adds_to_the_log_and_secrets_stay_out(gcs):
    run = InventedRun().store(gcs)
    for kind, at in (("scheduled", 0), ("gone", 1800)):
        requested, settings = {"worker": {"gpus": 2}}, {"env": {"KEY": "hunter2"}, "cache": "hostpath"}
        log = EventLog(run, name="job", kind="TFJob", requested=requested, settings=settings)
        for repeat in range(3):
            log.add(1, kind, T0 + at + repeat, replica="worker-0")
            log.save()
    assert len(gcs.calls("upload")) == 2
    EventLog(run, name="job", kind="", requested={}, settings={}).save()
    report = build_report(run)
    assert (report.metrics()["gpu_hours"], report.to_json()["kind"]) == (1, "TFJob")
    assert not any(b"hunter2" in gcs.get("b", name) for name in gcs.names("b"))


def test_a_bucket_that_refuses_writes_fails_nothing_and_is_tried_again(gcs):
    run = InventedRun().store(gcs)
    log = EventLog(run, name="job", kind="TFJob", requested={}, settings={})
    log.add(1, "submitted", T0)
    gcs.faults.refuse_writes = True
    log.save()
    assert gcs.names("b") == []
    gcs.faults.refuse_writes = False
    log.save()
    assert len(build_report(run).to_json()["attempts"]) == 1


def test_the_command_takes_a_run_or_the_folder_above_its_only_run(gcs, tmp_path):
    run = succeeded().store(gcs)
    for where in (run, "gs://b/results/", "gs://b"):
        result = report_command(where, "--json", "--html", tmp_path / "report.html")
        assert json.loads(result.stdout)["totals"]["cpu_seconds"] == 8060
    assert "Where did the time go?" in (tmp_path / "report.html").read_text()
    assert report_command(run).stdout.startswith("resnet: succeeded")


def test_the_command_lists_several_runs_and_names_a_folder_with_none(gcs):
    for folder in ("results/a", "results/b"):
        succeeded().store(gcs, folder)
    several, none = report_command("gs://b/results"), report_command("gs://b/result")
    assert (several.exit_code, none.exit_code) == (1, 1)
    assert "\n  gs://b/results/a\n  gs://b/results/b" in several.stderr
    assert "no run in gs://b/result." in none.stderr


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:100],
        lambda data: data.replace(b'"version": 1', b'"version": 2'),
        lambda data: data.replace(b'"marks"', b'"other"'),
        lambda data: data.replace(b'"cpu_seconds": 30', b'"cpu_seconds": NaN'),
    ],
)
def test_a_damaged_record_is_named_and_the_rest_reported(gcs, damage):
    run, name = succeeded().store(gcs), "results/run/.forestage/usage/samples-1.json"
    gcs.put("b", name, damage(gcs.get("b", name)))
    report = build_report(run)
    assert report.to_json()["totals"]["cpu_seconds"] == 4030
    assert "Left out: samples-1.json" in str(report)


def test_runs_are_found_without_listing_their_files(gcs):
    results = Uri("b", "out")
    for name in ("old", "new", "deleted"):
        add_to_pipeline_run(Client(), results, name, name)
    for name in ("old", "new"):
        gcs.put("b", f"out/{name}/.forestage/usage/events-1.json", b"")
    for number in range(200):
        gcs.put("b", f"out/old/{number}", b"")
    gcs.faults.page_size = 10
    with pytest.raises(ForestageError, match=r"such as:\n  gs://b/out/new\n  gs://b/out/old$"):
        find_run(results)
    assert len(gcs.calls("list")) < 10
    assert find_run(results / "old/incomplete") == results / "old"
