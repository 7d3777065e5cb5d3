"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class ForestageError(Exception):
    """A failure whose message names the cause and the fix. The CLI prints it without a traceback."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`, with the nearest one."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.6)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" Known: {', '.join(choices)}." if 0 < len(choices) <= 12 else ""
    return f"unknown {what} {name!r}.{hint}{listing}"
