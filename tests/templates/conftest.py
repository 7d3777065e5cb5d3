import pytest

from tests.cluster.fixtures import *  # noqa: F403


@pytest.fixture
def forestage():
    """Runs the command in this process."""
    from click.testing import CliRunner

    from forestage.cli.main import main

    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
