"""`run` and `upload`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forestage.cli.pipelines import image_option, parallelism_option, pipeline_argument, templates_option

if TYPE_CHECKING:
    from forestage.client import Client

_TOKEN_VARIABLE = "KF_PIPELINES_TOKEN"


def _server_options(command: Callable[..., None]) -> Callable[..., None]:
    host = click.option(
        "--host",
        metavar="URL",
        envvar="KF_PIPELINES_ENDPOINT",
        help=f"The KFP API. Default: $KF_PIPELINES_ENDPOINT. A token is read from ${_TOKEN_VARIABLE}.",
    )
    namespace = click.option("-n", "--namespace", default="", help="The Kubeflow profile.")
    return host(namespace(image_option(templates_option(parallelism_option(command)))))


def _client(host: str | None, image: str, local: bool = False, **settings: Any) -> "Client":
    from forestage.client import Client
    from forestage.client.server import calling

    kfp_client = None
    if not local:
        if not host and "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise click.UsageError("Name the Kubeflow Pipelines API with --host. (`run --local` needs none.)")
        import kfp

        with calling("connect"):
            kfp_client = kfp.Client(host=host, existing_token=os.environ.get(_TOKEN_VARIABLE))
    return Client(kfp_client, forestage_image=image, local=local, **settings)


def _pairs(flag: str, texts: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or name in pairs:
            raise click.UsageError(f"{flag} takes NAME=VALUE, once for each name, not {text!r}.")
        pairs[name] = value
    return pairs


@click.command("run", context_settings={"max_content_width": 110})
@pipeline_argument
@click.option("--local", is_flag=True, help="Run on this machine, through kfp.local.")
@click.option("--data", metavar="SOURCE", help="The gs:// folder to train on, or a pinned manifest.")
@click.option("--same-data-as", metavar="JOB", help="Read exactly the data that an earlier job read.")
@click.option("--input", "inputs", metavar="NAME=SOURCE", multiple=True, help="A further dataset.")
@click.option("--include", metavar="GLOB", multiple=True, help="Take only these files of the dataset.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Leave these files out.")
@click.option("--results", metavar="DESTINATION", required=True, help="The job gets a folder under it.")
@click.option("--train-image", metavar="REF", help="The trainer's image. A local run needs none.")
@click.option("--code", metavar="FOLDER", help="A folder to ship, as the trainer's working directory.")
@click.option("--workers", metavar="N", help="How many pods train.")
@click.option("--gpus", metavar="N", help="GPUs for each.")
@click.option("--cloud", help="gke, gke-autopilot, eks, aks, onprem or auto.")
@click.option("-p", "--param", "params", metavar="NAME=VALUE", multiple=True, help="Any other job parameter.")
@click.option(
    "--trials", metavar="YAML", help="A sweep's grid, such as '{lr: [0.1, 0.01]}', or a list of trials."
)
@click.option("--metric", help="The number in the trainer's metrics.json that ranks a sweep's trials.")
@click.option(
    "--goal", type=click.Choice(["max", "min"]), help="Which end of the metric is best. Default: max."
)
@click.option("--experiment", default="forestage", show_default=True)
@click.option("--no-wait", is_flag=True, help="Print the run's link and return.")
@_server_options
@click.argument("command", nargs=-1, required=True)
def run_command(
    pipeline: str,
    local: bool,
    inputs: tuple[str, ...],
    train_image: str | None,
    params: tuple[str, ...],
    experiment: str,
    no_wait: bool,
    host: str | None,
    namespace: str,
    image: str,
    templates: Path | None,
    **given: Any,
) -> None:
    """Run a ready pipeline, and print where its results are.

    The trainer's COMMAND follows `--`.
    """
    if local and no_wait:
        raise click.UsageError(
            "A local run ends with this command, so --no-wait cannot be used with --local."
        )
    if not local and not train_image:
        raise click.UsageError(
            "Name the trainer's image with --train-image. (--image names forestage's own.)"
        )
    given |= {"image": train_image, "inputs": _pairs("--input", inputs)}
    given = {name: value for name, value in given.items() if value}
    further: dict[str, Any] = _pairs("-p", params)
    if twice := sorted(given.keys() & further.keys()):
        raise click.UsageError(f"{twice[0]} is given twice: with its own option, and with -p.")
    client = _client(host, image, local, namespace=namespace, experiment=experiment, templates=templates)
    run = client.run(pipeline, **(given | further))
    if no_wait:
        click.echo(run.link)
        return
    try:
        run.wait()
    except KeyboardInterrupt:
        if not local:
            click.echo(f"The run goes on. Terminate it at {run.link}", err=True)
        raise
    click.echo(run.results)


@click.command("upload")
@pipeline_argument
@_server_options
def upload_command(
    pipeline: str, host: str | None, namespace: str, image: str, templates: Path | None, parallelism: int
) -> None:
    """Upload a ready pipeline to Kubeflow, and print its link."""
    client = _client(host, image, namespace=namespace, templates=templates)
    version = client.upload(pipeline, parallelism=parallelism)
    click.echo("Uploaded a new version." if version.is_new else "The latest version is the same.", err=True)
    click.echo(version.link)
