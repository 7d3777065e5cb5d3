"""The run report: what a job used, where its time went, and what should change."""

import html
import time
from dataclasses import dataclass
from typing import Any

from forestage.formats import Format
from forestage.storage.uri import Uri
from forestage.usage import text
from forestage.usage.accounting import measure
from forestage.usage.advice import advise
from forestage.usage.costs import Pricing, estimate_costs
from forestage.usage.loading import Records, Samples, load_records
from forestage.usage.summary import summarise
from forestage.usage.timeline import build_timeline

REPORT = Format("report", 1)
# Agents save every minute, so a job that has been silent this long is not running.
_SILENCE_SECONDS = 900


@dataclass(frozen=True, repr=False)
class Report:
    _summary: dict[str, Any]
    _samples: list[Samples]

    def to_json(self) -> dict[str, Any]:
        return {"format": f"forestage.{REPORT.name}", "version": REPORT.version, **self._summary}

    def to_html(self) -> str:
        from forestage.usage.page import to_html  # Jinja is slow to import, and only this needs it.

        return to_html(self._summary, self._samples)

    def to_markdown(self) -> str:
        return text.to_markdown(self._summary)

    def metrics(self) -> dict[str, float]:
        """The figures worth comparing between runs. One that is unknown is left out."""
        totals, data, cost = (self._summary[part] for part in ("totals", "data", "cost"))
        figures = {
            **totals,
            **{f"{phase}_replica_seconds": seconds for phase, seconds in totals["replica_seconds"].items()},
            "attempts": len(self._summary["attempts"]),
            "trainer_cpu_seconds": totals["trainer"]["cpu_seconds"],
            "cache_hit_rate": data["cache_hit_rate"],
            "bytes_saved": data["bytes_saved"],
            "gpu_cost_usd": cost["gpus"],
            "cost_saved_usd": cost["saved"],
        }
        return {
            name: round(float(value), 4) for name, value in figures.items() if isinstance(value, int | float)
        }

    def __repr__(self) -> str:
        return text.to_text(self._summary)

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's leave each other alone."""
        style, page = "width:100%;height:900px;border:0", html.escape(self.to_html())
        return f'<iframe sandbox title="Run report" style="{style}" srcdoc="{page}"></iframe>'


def build_report(run: Uri, pricing: Pricing | None = None) -> Report:
    """For a job that has succeeded, has failed or is still running."""
    return report_of(load_records(run), pricing or Pricing(), now=time.time())


def report_of(records: Records, pricing: Pricing, *, now: float) -> Report:
    latest = max((event.attempt for event in records.events), default=0)
    has_agents = any(samples.attempt == latest for samples in records.samples)
    attempts = build_timeline(
        records.events,
        as_of=records.saved,
        published=records.published,
        abandoned=has_agents and now - records.saved > _SILENCE_SECONDS,
    )
    summary = summarise(records, attempts, measure(records, attempts))
    summary["cost"] = estimate_costs(summary, pricing)
    summary["advice"] = advise(summary)
    return Report(summary, records.samples)
