"""`forestage doctor`."""

import dataclasses
import json
import sys

import click

_COLOURS = {"ok": "green", "unknown": None, "warning": "yellow", "blocking": "red"}


@click.command()
@click.option("-n", "--namespace", default="", help="Where jobs will run. Default: the context's.")
@click.option("--context", default="", help="A kubeconfig context. Default: the current one.")
@click.option(
    "--service-account",
    default="",
    help="The account that pipeline steps run as. Default: the namespace's stock Kubeflow account, else you.",
)
@click.option(
    "--bucket", default="", metavar="URI", help="A gs:// folder for results, to try reading and writing."
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def doctor_command(namespace: str, context: str, service_account: str, bucket: str, as_json: bool) -> None:
    """Check what a cluster, namespace and bucket allow, and say what to fix.

    Creates nothing in the cluster. Exits with 1 if a finding would stop every job.
    """
    import yaml

    from forestage.jobs.kube.doctor import examine

    diagnosis = examine(namespace, context, service_account, bucket)
    if as_json:
        click.echo(json.dumps({"ok": diagnosis.ok, **dataclasses.asdict(diagnosis)}, indent=2))
    else:
        width = max(len(finding.subject) for finding in diagnosis.findings)
        for finding in diagnosis.findings:
            level = click.style(f"{finding.level:8}", fg=_COLOURS[finding.level])
            click.echo(f"{level}  {finding.subject:{width}}  {finding.message}")
            if finding.fix:
                click.echo(f"{'':{width + 12}}fix: {finding.fix}")
        if diagnosis.role:
            click.echo(
                f"\n# The Role to apply:\n{yaml.safe_dump_all(diagnosis.role, sort_keys=False)}", nl=False
            )
    sys.exit(0 if diagnosis.ok else 1)
