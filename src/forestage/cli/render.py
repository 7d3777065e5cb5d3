"""`forestage render` and `forestage prototype`."""

import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from forestage.errors import ForestageError

_templates = click.option(
    "--templates",
    "-J",
    "folders",
    multiple=True,
    envvar="FORESTAGE_TEMPLATES",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with your own prototypes/, clouds/ and lib/. May be repeated.",
)


def parse_flags(words: Sequence[str]) -> dict[str, str]:
    """ksonnet's way of giving parameters: `--name=value` or `--name value`."""
    params, rest = {}, iter(words)
    for word in rest:
        name, equals, inline = word.partition("=")
        value = inline if equals else next(rest, None)
        if not name.startswith("--") or value is None:
            raise ForestageError(f"expected --NAME=VALUE, not {word!r}.")
        params[name.removeprefix("--")] = value
    return params


def _parse_pairs(pairs: Sequence[str]) -> dict[str, Any]:
    params = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise ForestageError(f"expected -p NAME=VALUE, not {pair!r}.")
        if name in params:
            raise ForestageError(f"parameter {name} is given twice. Give a list or an object as one value.")
        params[name] = value
    return params


def _with_app(folders: Sequence[Path]) -> list[Path]:
    """Inside an app, its own prototypes and clouds are found too."""
    here = Path.cwd()
    return [*folders, *[folder for folder in (here, *here.parents) if _is_app(folder)][:1]]


def _is_app(folder: Path) -> bool:
    return (folder / "app.yaml").is_file() and (folder / "components").is_dir()


def _ask_cluster(params: dict[str, Any], folders: Sequence[Path]) -> dict[str, str]:
    from forestage.jobs.kube.api import Api
    from forestage.jobs.kube.cloud import choose_cloud
    from forestage.jobs.kube.served import discover

    api = Api(params.get("namespace", ""))
    return choose_cloud(api, discover(api).version, {**params, "namespace": api.namespace}, folders)


@click.command("render")
@click.argument("prototype")
@click.option("--cloud", help="gke (the default), gke-autopilot, eks, aks, acs-engine, onprem, or auto.")
@click.option("--param", "-p", "pairs", multiple=True, metavar="NAME=VALUE", help="May be repeated.")
@click.option(
    "--file",
    "-f",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Parameters in YAML or JSON. A later file wins, and -p wins over all.",
)
@_templates
@click.option("--output", "-o", type=click.Choice(["yaml", "json"]), default="yaml", show_default=True)
def render_command(
    prototype: str,
    cloud: str | None,
    pairs: Sequence[str],
    files: Sequence[Path],
    folders: Sequence[Path],
    output: str,
) -> None:
    """Print a prototype's manifests.

    `forestage prototype describe PROTOTYPE` lists its parameters.

    \b
    forestage render mpijob --cloud gke -p name=mnist -p image=trainer:1 \\
        -p command='python train.py' -p workers=2 -p gpus=4 -p data=gs://bucket/train
    """
    from forestage.templates.output import to_json, to_yaml
    from forestage.templates.paramfile import read_params_file
    from forestage.templates.prototypes import find_prototype
    from forestage.templates.render import render

    folders = _with_app(folders)
    found = find_prototype(prototype, folders)
    params: dict[str, Any] = {}
    for file in files:
        params |= read_params_file(file)
    params |= _parse_pairs(pairs)
    if cloud and "cloud" in found.params:
        params["cloud"] = cloud
    params = found.coerce(params)
    if "detached" in found.params and not params.get("owner"):
        params.setdefault("detached", True)
    if params.get("cloud", "").lower() == "auto":
        params |= _ask_cluster(params, folders)
    if "data_volume" in found.params and (params.get("machine_type") or params.get("disk_tier")):
        from forestage.planning.checks import check_job

        params |= check_job(params)
    env = {"cloud": params.get("cloud", cloud).lower()} if cloud else {}
    manifests = render(prototype, params, folders=folders, env=env)
    click.echo(to_json(manifests) if output == "json" else to_yaml(manifests), nl=False)


@click.group("prototype")
def prototype_command() -> None:
    """List, describe and preview prototypes."""


@prototype_command.command("list")
@_templates
def _list(folders: Sequence[Path]) -> None:
    """List the built-in prototypes and your own."""
    from forestage.templates.prototypes import list_prototypes

    prototypes = list_prototypes(_with_app(folders))
    width = max(len(prototype.name) for prototype in prototypes)
    for prototype in prototypes:
        click.echo(f"{prototype.name:{width}}  {prototype.summary}")


@prototype_command.command("describe")
@click.argument("prototype")
@_templates
def _describe(prototype: str, folders: Sequence[Path]) -> None:
    """Show what a prototype makes, and its parameters."""
    from forestage.templates.prototypes import find_prototype

    found = find_prototype(prototype, _with_app(folders))
    width = min(shutil.get_terminal_size().columns, 110)
    click.echo(f"{found.name} ({found.full_name})\n\n{textwrap.fill(found.description, width)}\n")
    for name, param in found.params.items():
        default = f"default {param.default_text}" if param.default_text else "optional"
        click.echo(f"  {name} ({param.type}, {'required' if param.required else default})")
        click.echo(textwrap.indent(textwrap.fill(param.description, width - 6), " " * 6))


@prototype_command.command("preview", context_settings={"ignore_unknown_options": True})
@click.argument("prototype")
@click.argument("flags", nargs=-1, type=click.UNPROCESSED, metavar="[--NAME=VALUE]...")
@_templates
def _preview(prototype: str, flags: Sequence[str], folders: Sequence[Path]) -> None:
    """Print a prototype's Jsonnet with these parameters filled in. Nothing is saved."""
    from forestage.templates.render import preview

    click.echo(preview(prototype, parse_flags(flags), folders=_with_app(folders)), nl=False)
