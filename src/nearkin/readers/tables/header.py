"""Where a table starts among titles and comments, and whether its first row names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from nearkin.readers.names import ITEMS, USERS, is_known, key, matching

Rows = Sequence[Sequence[str]]
COMMENT = r"[#%]+(\s|$)|```|//\s|sep=.$"
_NUMERIC = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*")


class Header(NamedTuple):
    """`start` is the first row of data. `names` is None without a header. `sure` is false for a guess."""

    start: int
    names: Sequence[str] | None
    sure: bool = True


def is_comment(line: str) -> bool:
    return re.match(COMMENT, line) is not None


def find_header(rows: Rows, wanted: Sequence[str], header: bool | None, expected: bool) -> Header:
    """Look at the first rows, whose cells are stripped. `wanted` are column names that the user gave.

    Where a header is `expected`, as in a catalogue, a first row of plain words is guessed to be one.
    """
    filled = [sum(map(bool, row)) for row in rows]
    keys = {key(name) for name in wanted if not name.isdecimal()}
    usual = Counter(count for count in filled if count).most_common(1)[0][0]

    def known(row: Sequence[str]) -> int:
        return len({cell for cell in row if is_known(cell) or key(cell) in keys})

    def is_data(row: Sequence[str]) -> bool:
        return any(_NUMERIC.fullmatch(cell) for cell in row)

    full = [at for at, row in enumerate(rows) if filled[at] >= min(usual, 2) and not is_comment(row[0])]
    if not full:
        return Header(len(rows), None)
    begun = False
    for at, row in enumerate(rows[: full[0] + 20] if header is not False else ()):
        is_edge = usual == 2 and any(near[0] == row[0] and near != row for near in rows)  # As "Film, Year" is.
        is_named = known(row) >= 2 and 2 * filled[at] > usual and not is_edge
        if is_named and (not begun or (matching(row, USERS) and matching(row, ITEMS))):
            names = [re.sub(r"^[#%]+\s*(?=\w)", "", cell) for cell in row]
            return Header(at + 1, names, sure=bool(header) or not begun)
        # A full row that no gap soon follows is not a title: the table has begun.
        begun |= at in full and min(filled[at : at + 6]) >= usual and not row[0].endswith(":")
    first, body = rows[full[0]], [rows[at] for at in full[1:]]
    if header is not None:
        return Header(full[0] + header, first if header else None)
    columns = [(cell, [row[at] for row in body if row[at:] and row[at]]) for at, cell in enumerate(first) if cell]
    if any(key(cell) in keys for cell, _ in columns):
        return Header(full[0] + 1, first)
    if is_data(first) or any(cell in below for cell, below in columns):
        return Header(full[0], None)
    if any(below and all(map(_NUMERIC.fullmatch, below)) for _, below in columns) or is_known(first[0]):
        return Header(full[0] + 1, first, sure=bool(known(first)) or len(first) > 2)
    # How likely a row of data is to be as unlike the others as this one is.
    chance = prod(_oddness(cell, below) for cell, below in columns)
    if known(first) or chance < 0.01 or (expected and not re.search(r"\d", first[0])):
        return Header(full[0] + 1, first, sure=False)
    return Header(full[0], None)


def _oddness(cell: str, below: Sequence[str]) -> float:
    digits = sum(re.search(r"\d", value) is not None for value in below)
    if digits == len(below) and not re.search(r"\d", cell):
        return 1 / (len(below) + 1)
    return (sum(count == 1 for count in Counter(below).values()) + 1) / (len(below) + 1)
