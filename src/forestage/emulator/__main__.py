"""`python -m forestage.emulator`: serves until it is interrupted."""

import contextlib
import signal

import click

from forestage.emulator import Emulator


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Whoever reaches it can read and write.")
@click.option("--port", default=9023, show_default=True, help="0 picks a free one.")
@click.option("--bucket", "buckets", multiple=True, help="A bucket to create. May be repeated.")
@click.option("--tls", nargs=2, type=click.Path(exists=True), metavar="CERTIFICATE KEY", help="Serve HTTPS.")
def main(host: str, port: int, buckets: tuple[str, ...], tls: tuple[str, str] | None) -> None:
    """Run an in-memory GCS emulator, and print its address for STORAGE_EMULATOR_HOST."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        emulator = Emulator(host, port, tls=tls, log_requests=False)
        for bucket in buckets:
            emulator.create_bucket(bucket)
        with emulator, contextlib.suppress(KeyboardInterrupt):
            click.echo(emulator.url)
            signal.pause()
    except OSError as error:
        raise click.ClickException(f"cannot serve on {host}:{port}: {error}") from None


if __name__ == "__main__":
    main()
