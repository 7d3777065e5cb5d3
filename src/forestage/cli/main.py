"""The `forestage` command. A subcommand's module is imported only when it is needed."""

import importlib
import sys

import click

from forestage.errors import ForestageError, unknown_name
from forestage.progress import log_to_stderr

# Each module defines `<name>_command` for its commands, and imports the engine inside them.
_MODULES = {
    "pipelines": ["demo", "compile", "export"],
    "run": ["run", "upload"],
    "data": ["snapshot", "prefetch", "pack", "stage-out", "cache"],
    "render": ["render", "prototype"],
    "app": ["init", "generate", "show", "diff", "apply", "delete"],
    "app_settings": ["env", "param"],
    "plan": ["plan"],
    "report": ["report"],
    "doctor": ["doctor"],
    "agent": ["publish", "agent"],
}
_MODULE_OF = {command: module for module, commands in _MODULES.items() for command in commands}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_OF:
            return None
        module = importlib.import_module(f"forestage.cli.{_MODULE_OF[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULE_OF and not ctx.resilient_parsing:
            ctx.fail(unknown_name("command", args[0], _MODULE_OF))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ForestageError, OSError) as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="forestage")
def main() -> None:
    """Prefetch datasets from GCS onto local SSD, train on Kubeflow, and stage the results back."""
    log_to_stderr()
