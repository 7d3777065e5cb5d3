"""`demo`, `compile` and `export`."""

from pathlib import Path
from typing import IO

import click

from forestage.pipelines import DEFAULT_PARALLELISM, NAMES

image_option = click.option(
    "--image",
    metavar="REF",
    default="",
    help="forestage's own image, built from its Dockerfile. Default: $FORESTAGE_IMAGE.",
)
templates_option = click.option(
    "--templates",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with your own prototypes/, clouds/ and lib/.",
)
parallelism_option = click.option(
    "--parallelism",
    type=click.IntRange(min=1),
    default=DEFAULT_PARALLELISM,
    show_default=True,
    help="How many of a sweep's trials run at once.",
)
pipeline_argument = click.argument("pipeline", type=click.Choice(NAMES, case_sensitive=False))


@click.command("demo")
@click.option(
    "--data", metavar="SOURCE", help="A folder in your bucket. If it is empty, the digits are put there."
)
@click.option("--results", metavar="DESTINATION", help="A folder in your bucket for the model.")
@click.option("--workers", type=click.IntRange(1, 64), default=2, show_default=True)
@click.option(
    "--pipeline",
    type=click.Choice([name for name in NAMES if name != "sweep"]),
    default="mpi",
    show_default=True,
    help="tfjob needs TensorFlow installed, and pytorch needs PyTorch.",
)
def demo_command(data: str | None, results: str | None, workers: int, pipeline: str) -> None:
    """Run the whole pipeline on this machine, against a GCS emulator."""
    from forestage import user_cache_dir
    from forestage.pipelines.demo import run_demo

    outcome = run_demo(pipeline, workers, data, results)
    click.echo(f"Held-out accuracy: {outcome.accuracy:.1%}")
    click.echo(f"Model: {outcome.model}")
    if not results:
        copy = user_cache_dir() / "demo" / "model.npz"
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(outcome.content)
        click.echo(f"The emulator's bucket ends with the demo. A copy: {copy}")


@click.command("compile")
@pipeline_argument
@image_option
@templates_option
@parallelism_option
@click.option(
    "-o", "--output", type=click.File("w", "utf-8", lazy=True), default="-", help="Default: stdout."
)
def compile_command(
    pipeline: str, image: str, templates: Path | None, parallelism: int, output: IO[str]
) -> None:
    """Write a ready pipeline as YAML for the Kubeflow UI."""
    from forestage.components import use_image
    from forestage.pipelines.ready import build, to_yaml

    use_image(image)
    text = to_yaml(build(pipeline, templates=templates, parallelism=parallelism))
    output.write(text)


@click.command("export")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@image_option
def export_command(folder: Path, image: str) -> None:
    """Write each component as a YAML file that kfp can load."""
    from forestage import components
    from forestage.components.base import Component
    from forestage.pipelines.ready import to_yaml

    components.use_image(image)
    for name in components.__all__:
        if isinstance(component := getattr(components, name), Component):
            text = to_yaml(component)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.yaml").write_text(text, "utf-8")
            click.echo(folder / f"{name}.yaml")
