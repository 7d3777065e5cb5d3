"""`init`, `generate`, `show`, `diff`, `apply` and `delete`: the ksonnet workflow."""

import logging
import signal
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forestage.cli.app_settings import environment_options, tell_about
from forestage.cli.render import parse_flags
from forestage.progress import log

if TYPE_CHECKING:
    from forestage.app.environments import Environment
    from forestage.app.folder import App

_DIFFERENT = 10

_environment = click.argument("name", metavar="ENVIRONMENT")
_components = click.option(
    "--component", "-c", "components", multiple=True, help="Only this one. May be repeated."
)
_context = click.option("--context", help="Your own kubeconfig context for the environment's cluster.")
_dry_run = click.option("--dry-run", is_flag=True, help="Check and tell, but change nothing.")


class _Once(logging.Filter):
    """Components often have the same warning, and each is rendered several times."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.module not in ("render", "rendering", "cloud", "checks", "adapt"):
            return True
        is_new = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return is_new


def _open(name: str, context: str | None = None) -> tuple["App", "Environment"]:
    from forestage.app.environments import find_environment
    from forestage.app.folder import App

    for handler in log.handlers:
        handler.addFilter(_Once())
    app = App.find()
    environment = find_environment(app, name)
    return app, replace(environment, context=context or environment.context)


def _print(outcomes: Iterable[tuple[str, str, str]]) -> None:
    for outcome in outcomes:
        click.echo(": ".join(filter(None, outcome)))


@click.command("init")
@click.argument("name")
@click.option("--dir", "folder", type=click.Path(file_okay=False, path_type=Path), help="Default: NAME.")
@click.option("--env", default="default", show_default=True, help="The first environment's name.")
@environment_options
def init_command(name: str, folder: Path | None, env: str, **given: Any) -> None:
    """Make an app: a folder of components and environments.

    Its first environment is the current context's cluster or, with no kubeconfig, this machine.
    """
    from forestage.app.environments import add_environment, new_environment
    from forestage.app.folder import App

    folder = folder or Path(name)
    environment = new_environment(App(folder), env, given, or_local=True)
    add_environment(App.create(folder, Path(name).resolve().name), environment)
    log.info(f"Made an app in {folder}.")
    tell_about(environment)


@click.command("generate", context_settings={"ignore_unknown_options": True})
@click.argument("prototype")
@click.argument("component")
@click.argument("flags", nargs=-1, type=click.UNPROCESSED, metavar="[--NAME=VALUE]...")
def generate_command(prototype: str, component: str, flags: Sequence[str]) -> None:
    """Add a component to the app, from a prototype.

    `forestage prototype describe PROTOTYPE` lists its parameters.
    """
    from forestage.app.components import generate
    from forestage.app.folder import App

    app = App.find()
    with app.locked():
        path = generate(app, prototype, component, parse_flags(flags))
    log.info(f"Wrote {path.relative_to(app.root)}.")


@click.command("show")
@_environment
@_components
@click.option("--format", "--output", "-o", "output", type=click.Choice(["yaml", "json"]), default="yaml")
def show_command(name: str, components: Sequence[str], output: str) -> None:
    """Print an environment's manifests."""
    from forestage.app.rendering import Rendering
    from forestage.templates.output import to_json, to_yaml

    shown = Rendering(*_open(name), components, preview=True).show()
    manifests = [manifest for made in shown.values() for manifest in made]
    click.echo(to_json(manifests) if output == "json" else to_yaml(manifests), nl=False)


@click.command("diff")
@click.argument("first")
@click.argument("second", required=False)
@_components
@_context
def diff_command(first: str, second: str | None, components: Sequence[str], context: str | None) -> None:
    """Compare an environment's cluster with its files, or any two of them.

    \b
    forestage diff prod
    forestage diff local:dev local:prod
    forestage diff remote:dev local:prod

    Exits with 10 where they differ.
    """
    from forestage.app.diff import Side, diff
    from forestage.app.rendering import Rendering

    if second is None and ":" in first:
        raise click.UsageError("Give one environment's name, or two locations such as local:dev remote:prod.")
    sides, preview = [], bool(second) and "remote:" not in f"{first} {second}"
    for location in (first, second) if second else (f"remote:{first}", first):
        place, _, name = location.rpartition(":")
        if place not in ("", "local", "remote"):
            raise click.UsageError(f"{location} must start with local: or remote:.")
        sides.append(Side(Rendering(*_open(name, context), components, preview=preview), place == "remote"))
    lines = diff(sides[0], sides[1], components)
    for line in lines:
        click.secho(line, fg={"-": "red", "+": "green", "@": "cyan"}.get(line[0]))
    sys.exit(_DIFFERENT if lines else 0)


@click.command("apply")
@_environment
@_components
@click.option("--wait", is_flag=True, help="Follow each job, restart it if preempted, publish and clean up.")
@click.option("--replace", is_flag=True, help="Stop a running job whose settings have changed.")
@click.option("--again", is_flag=True, help="Start from nothing, even if this job has run before.")
@_dry_run
@_context
def apply_command(name: str, components: Sequence[str], context: str | None, **options: bool) -> None:
    """Run an app's jobs, and apply its other objects, in an environment.

    A job that is running or has finished with the same settings is left as it is.
    """
    from forestage.app.apply import apply
    from forestage.app.rendering import Rendering
    from forestage.app.runs import Options

    rendering = Rendering(*_open(name, context), components)
    if not rendering.components:
        raise click.ClickException("this app has no components. `forestage generate` adds one.")
    # So that a followed job is stopped and saved, as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _print(apply(rendering, Options(**options)))


@click.command("delete")
@_environment
@_components
@_dry_run
@_context
def delete_command(name: str, components: Sequence[str], dry_run: bool, context: str | None) -> None:
    """Remove what `apply` made in an environment. Results stay in the bucket."""
    from forestage.app.apply import delete

    _print(delete(*_open(name, context), components, dry_run))
