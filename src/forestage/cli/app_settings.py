"""`env` and `param`: an app's environments and parameters."""

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from forestage.progress import log

if TYPE_CHECKING:
    from forestage.app.environments import Environment
    from forestage.app.folder import App

_env = click.option("--env", default="", help="In this environment, rather than app-wide.")


def environment_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--cloud", help="gke, gke-autopilot, eks, aks, acs-engine, onprem, your own, or auto."),
        click.option("--namespace", "-n", help="Default: the context's."),
        click.option("--context", help="A kubeconfig context. Its server is recorded, and no credentials."),
        click.option("--server", help="The cluster's address, for one that your kubeconfig lacks."),
        click.option("--local", is_flag=True, help="Run jobs on this machine."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def tell_about(environment: "Environment") -> None:
    if environment.local:
        where = "runs jobs on this machine"
    elif environment.server:
        where = f"is namespace {environment.namespace or 'default'} of {environment.server}"
    else:
        where = f"has no cluster yet. Before `apply`: forestage env set {environment.name} --context CONTEXT"
    log.info(f"Environment {environment.name} {where}")


def _app() -> "App":
    from forestage.app.folder import App

    return App.find()


def _table(*rows: Sequence[str]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _values(environment: str, component: str | None) -> dict[tuple[str, str], str]:
    from forestage.app.environments import Environment, find_environment
    from forestage.app.rendering import Rendering

    app = _app()
    where = find_environment(app, environment) if environment else Environment("")
    return {
        (name, key): value
        if isinstance(value, str) and value.isprintable()
        else json.dumps(value, ensure_ascii=False)
        for name, params in Rendering(app, where, [component] if component else []).stated.items()
        for key, value in sorted(params.items())
    }


@click.group("env")
def env_command() -> None:
    """Add, list, change and remove an app's environments."""


@env_command.command("add")
@click.argument("name")
@environment_options
def _add(name: str, **given: Any) -> None:
    """Add an environment: by default the current context's cluster, with cloud auto."""
    from forestage.app.environments import add_environment, new_environment

    app = _app()
    environment = new_environment(app, name, given)
    with app.locked():
        add_environment(app, environment)
    tell_about(environment)


@env_command.command("list")
def _list_environments() -> None:
    """List the environments."""
    from forestage.app.environments import list_environments

    rows = [
        (name, each.cloud, each.namespace, each.context, "this machine" if each.local else each.server)
        for name, each in list_environments(_app()).items()
    ]
    _table(("NAME", "CLOUD", "NAMESPACE", "CONTEXT", "SERVER"), *rows)


@env_command.command("set")
@click.argument("name")
@click.option("--name", "new_name", default="", help="A new name.")
@environment_options
def _change(name: str, new_name: str, **given: Any) -> None:
    """Change an environment."""
    from forestage.app.environments import change_environment

    if not new_name and not any(given.values()):
        raise click.UsageError("Say what to change, such as --cloud or --context.")
    app = _app()
    with app.locked():
        tell_about(change_environment(app, name, given, new_name))


@env_command.command("rm")
@click.argument("name")
def _remove(name: str) -> None:
    """Remove an environment and its overrides. Its cluster is not touched."""
    from forestage.app.environments import remove_environment

    app = _app()
    with app.locked():
        remove_environment(app, name)


@click.group("param")
def param_command() -> None:
    """Set, list and compare the parameters of an app's components."""


@param_command.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("component")
@click.argument("key")
@click.argument("value")
@_env
def _set(component: str, key: str, value: str, env: str) -> None:
    """Set a parameter. The rest of its file stays as it is."""
    from forestage.app.components import set_param

    app = _app()
    with app.locked():
        set_param(app, component, key, value, env)


@param_command.command("unset")
@click.argument("component")
@click.argument("key")
@_env
def _unset(component: str, key: str, env: str) -> None:
    """Remove a parameter, or an environment's override of it."""
    from forestage.app.components import unset_param

    app = _app()
    with app.locked():
        unset_param(app, component, key, env)


param_command.add_command(_unset, "delete")  # ksonnet's name for it


@param_command.command("list")
@click.argument("component", required=False)
@_env
def _list_params(component: str | None, env: str) -> None:
    """List the parameters that are set."""
    _table(
        ("COMPONENT", "PARAM", "VALUE"), *((*key, value) for key, value in _values(env, component).items())
    )


@param_command.command("diff")
@click.argument("first")
@click.argument("second")
@click.option("--component", "-c", help="Only this one.")
def _diff(first: str, second: str, component: str | None) -> None:
    """List the parameters that differ between two environments."""
    one, other = _values(first, component), _values(second, component)
    keys = sorted(key for key in {*one, *other} if one.get(key) != other.get(key))
    _table(
        ("COMPONENT", "PARAM", first, second), *((*key, one.get(key, ""), other.get(key, "")) for key in keys)
    )
