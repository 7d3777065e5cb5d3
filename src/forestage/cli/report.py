"""`forestage report`."""

import json
from pathlib import Path

import click


@click.command("report")
@click.argument("results")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@click.option(
    "--html",
    "html_file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write the report, with its timeline and charts, as one HTML file.",
)
@click.option("--gpu-price", type=float, metavar="DOLLARS", help="What you pay for one GPU-hour.")
@click.option(
    "--bucket-location",
    default="same-region",
    show_default=True,
    help="Seen from the cluster. Or multi-region, other-region, other-continent.",
)
@click.option(
    "--prices", metavar="FILE", envvar="FORESTAGE_PRICES", help="Your own prices, as for `forestage plan`."
)
def report_command(
    results: str,
    as_json: bool,
    html_file: Path | None,
    gpu_price: float | None,
    bucket_location: str,
    prices: str | None,
) -> None:
    """Show what a run used, where its time went, and what should change.

    RESULTS is the gs:// URI that `forestage run` printed, or the folder above it. The job may have
    failed, or still be running.
    """
    from forestage.progress import log
    from forestage.storage.uri import Uri
    from forestage.usage.costs import Pricing
    from forestage.usage.loading import find_run
    from forestage.usage.report import build_report

    report = build_report(find_run(Uri.parse(results)), Pricing(gpu_price, bucket_location, prices))
    if html_file:
        html_file.write_text(report.to_html(), encoding="utf-8")
        log.info(f"Wrote {html_file}")
    click.echo(json.dumps(report.to_json(), indent=2) if as_json else str(report).rstrip())
