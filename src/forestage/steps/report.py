"""The exit handler: ends whatever the run left behind, and writes its report."""

from pathlib import Path

from forestage.jobs.record import JobRecord, jobs_of_pipeline_run
from forestage.progress import log
from forestage.results.run import Run
from forestage.steps.runtime import backend_for, running_step
from forestage.steps.stage_out import Artifact
from forestage.storage.uri import Uri
from forestage.usage.report import build_report

_MAX_JOBS_SHOWN = 20
_NOTHING_RAN = "No training job was started. The failed step's log says why."


def report(results: str, run_id: str, html: Artifact, markdown: Artifact, metrics: Artifact) -> None:
    with running_step():
        runs = [Run(job) for job in jobs_of_pipeline_run(Uri.parse(results), run_id)]
        jobs = [(run, record) for run in runs if (record := JobRecord.load(run))]
        for _, record in jobs:
            if record.state in ("running", "trained"):
                log.info(f"Ending job {record.attempt_name}.")
                backend_for(record.namespace).discard(record.attempt_name)

        jobs.sort(key=lambda job: job[1].state == "flushed")
        reports = [build_report(run.uri) for run, _ in jobs[:_MAX_JOBS_SHOWN]]
        Path(html.path).write_text(reports[0].to_html() if reports else f"<p>{_NOTHING_RAN}</p>", "utf-8")
        pages = [report.to_markdown() for report in reports] or [_NOTHING_RAN]
        if len(jobs) > len(reports):
            pages.append(f"And {len(jobs) - len(reports)} more jobs: see `forestage report {results}`.")
        Path(markdown.path).write_text("\n\n".join(pages), "utf-8")
        if len(reports) == 1:
            metrics.metadata.update(reports[0].metrics())
