"""Lists a folder by many key ranges at once.

Nothing is known of the names beforehand. Each full page shows which characters vary and how fast, and
the rest of its range is cut accordingly: finely near the page, and ever more coarsely further off. A wrong
guess costs an empty page, and the ranges always cover the folder exactly.
"""

import string
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile

from forestage.storage import api
from forestage.storage.engine import Engine
from forestage.storage.messages import Operation
from forestage.storage.objects import FIELDS, ObjectInfo
from forestage.storage.uri import Uri

_MOST_RANGES = 48
_MOST_CUTS = 15
_SMALLEST_SAMPLE = 8
_LEVELS = 3
_CLASSES = (string.digits, string.ascii_lowercase, string.ascii_uppercase)


class Listing:
    """Calls `on_page` with pages in no order. Each is sorted, and no two overlap."""

    def __init__(
        self, engine: Engine, folder: Uri, on_page: Callable[[list[ObjectInfo]], object], fields: str = FIELDS
    ) -> None:
        self._engine, self._folder, self._on_page, self._fields = engine, folder, on_page, fields
        self._open_ranges = 0
        # Cuts that may still be made. Full pages earn more, so bad guesses cannot multiply the requests.
        self._credit = 2 * _MOST_CUTS
        self._first_name = ""
        self._varying: set[int] = set()
        self._open("", "")

    def is_done(self) -> bool:
        return not self._open_ranges

    def _open(self, start: str, end: str, seen: str = "") -> None:
        self._open_ranges += 1
        self._engine.start(self._list(start, end, seen), self._closed)

    def _closed(self, _tag: None, _result: None) -> None:
        self._open_ranges -= 1

    def _list(self, start: str, end: str, seen: str) -> Operation[None]:
        token = ""
        while True:
            page, token = yield from api.list_page(
                self._folder, self._fields, startOffset=start, endOffset=end, pageToken=token
            )
            page = [
                info
                for info in page
                if info.name >= start and info.name != seen and (not end or info.name < end)
            ]
            page.sort()
            cuts = self._cuts([info.name for info in page], end) if token else []
            if cuts:
                self._open(page[-1].name, cuts[0], seen=page[-1].name)
                for low, high in pairwise([*cuts, end]):
                    self._open(low, high)
            if page:
                self._on_page(page)
            if cuts or not token:
                return

    def _cuts(self, names: list[str], end: str) -> list[str]:
        if len(names) < _SMALLEST_SAMPLE:
            return []
        self._first_name = self._first_name or names[0]
        self._varying.add(_shared_length(self._first_name, names[-1]))
        self._credit += 2
        most = min(_MOST_CUTS, self._credit, _MOST_RANGES - self._open_ranges)
        cuts = [
            cut for cut in guess_cuts(names, len(self._folder.prefix), self._varying) if not end or cut < end
        ]
        if len(cuts) > most:
            cuts = [cuts[(at + 1) * len(cuts) // most - 1] for at in range(most)]
        self._credit -= len(cuts)
        return cuts


def _shared_length(one: str, other: str) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, one, other)))


def guess_cuts(names: Sequence[str], fixed: int, varying: set[int]) -> list[str]:
    """Ascending keys after a sorted page. The first `fixed` characters never vary; those in `varying` do."""
    first, last = names[0], names[-1]
    depth = _shared_length(first, last)
    sample = [name[depth : depth + 32] for name in (*names[:: max(len(names) // 64, 1)], last)]
    columns = [column for column in map(set, zip(*filter(None, sample), strict=False)) if len(column) > 1]
    alphabet = set().union(*columns[:3])
    if alphabet & set(string.digits):
        alphabet |= set(string.digits)
    cuts: list[str] = []
    levels = 0
    for position in range(depth, fixed - 1, -1):
        character = last[position]
        if character in alphabet and (levels < _LEVELS or position in varying):
            choices = sorted(alphabet)
            levels += 1
        elif position in varying:
            choices = list(next((kind for kind in _CLASSES if character in kind), ""))
        else:
            continue
        # Where the page itself spans several characters, so should each range.
        spanned = sum(first[depth : depth + 1] <= choice <= character for choice in choices)
        stride = max(spanned - 1, 1) if position == depth else 1
        later = [choice for choice in choices if choice > character]
        cuts += [last[:position] + choice for choice in later[stride - 1 :: stride]]
    return cuts
