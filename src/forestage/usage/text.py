"""The report as Markdown, for the Kubeflow UI, and as plain text for a terminal."""

import re
import textwrap
from collections.abc import Iterator
from typing import Literal

from forestage.usage import wording
from forestage.usage.wording import Summary, Table

_MAX_ROWS = 32
Block = tuple[Literal["title", "heading", "paragraph"], str] | tuple[Literal["list"], list[str]] | Table


def _blocks(summary: Summary) -> Iterator[Block]:
    yield "title", f"{summary['name']}: {summary['state']}"
    yield "paragraph", wording.headline(summary)
    yield "list", list(wording.setbacks(summary))
    yield (
        "list",
        [f"{f.label}: {f.value}{f' ({f.detail})' if f.detail else ''}" for f in wording.figures(summary)],
    )
    yield "heading", "What did it use?"
    yield wording.usage_table(summary)
    yield wording.request_table(summary)
    yield "heading", "Where did the time go?"
    table = wording.replica_table(summary, _MAX_ROWS)
    yield table
    if table.left_out:
        yield "paragraph", f"The JSON has {table.left_out:,} more rows."
    yield "heading", "What should change?"
    advice = [
        f"{each['title']}{': ' * bool(each['setting'])}{each['setting']}. {each['why']}"
        for each in summary["advice"]
    ]
    yield "list", advice or ["No setting stands out."]
    yield "paragraph", " ".join(wording.data_sentences(summary))
    if notes := list(wording.notes(summary)):
        yield "heading", "Notes"
        yield "list", notes


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#~&!]", r"\\\g<0>", _printable(text))


def to_markdown(summary: Summary) -> str:
    parts = []
    for block in _blocks(summary):
        if isinstance(block, Table):
            rule = [":--", *["--:"] * (len(block.header) - 1)]
            rows = [block.header, rule, *block.rows] if block.rows else []
            parts.append("\n".join(f"| {' | '.join(map(escape_markdown, row))} |" for row in rows))
        elif block[0] == "list":
            parts.append("\n".join(f"- {escape_markdown(item)}" for item in block[1]))
        else:
            parts.append({"title": "# ", "heading": "## "}.get(block[0], "") + escape_markdown(block[1]))
    return "\n\n".join(filter(None, parts)) + "\n"


def to_text(summary: Summary) -> str:
    parts = []
    for block in _blocks(summary):
        if isinstance(block, Table):
            parts.append(_aligned(block) if block.rows else "")
        elif block[0] == "list":
            parts.append("\n".join(_wrapped(item, "- ") for item in block[1]))
        elif block[0] == "paragraph":
            parts.append(_wrapped(block[1], ""))
        else:
            parts.append(f"{_printable(block[1])}\n{('=' if block[0] == 'title' else '-') * len(block[1])}")
    return "\n\n".join(filter(None, parts)) + "\n"


def _wrapped(text: str, bullet: str) -> str:
    return textwrap.fill(_printable(text), 110, initial_indent=bullet, subsequent_indent=" " * len(bullet))


def _aligned(table: Table) -> str:
    rows = [[_printable(cell) for cell in row] for row in (table.header, *table.rows)]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows)
