"""Delimited text: finding the separator, and cutting blocks of lines into columns of text."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import polars as pl

from nearkin.errors import InputError
from nearkin.readers.names import is_known
from nearkin.readers.tables.header import is_comment
from nearkin.readers.tables.table import LINE

_SEPARATORS = ("\t", "::", ",", ";", "|", " ")
_UNIT = "\x1f"  # Stands in for "::", as parsers take one character.
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


def first_rows(text: str, separator: str, most: int = 1000) -> tuple[list[list[str]], list[int]]:
    """The first rows as stripped cells, and the number of lines before each, then after the last."""
    reader = csv.reader(
        io.StringIO(text.replace("::", _UNIT) if separator == "::" else text),
        delimiter=_UNIT if separator == "::" else separator,
        skipinitialspace=True,
    )
    rows, lines = [], [0]
    for row in islice(reader, most):
        rows.append([cell.strip() for cell in row] or [""])
        lines.append(reader.line_num)
    return rows, lines


def find_separator(text: str) -> str:
    """The one that gives known column names, or else that cuts most lines into the same number of fields."""
    text = "\n".join(line for line in text.split("\n", 200)[:200] if line.strip() and not is_comment(line))

    def merit(separator: str) -> tuple[bool, float]:
        rows = first_rows(text, separator)[0]
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        named = separator != " " and any(sum(map(is_known, row)) >= 2 for row in rows[:10])
        even = round(count / len(rows), 1) if width > 1 else 0
        return named, even * {" ": 0.5, ",": 0.99}.get(separator, 1)  # These two also occur inside values.

    return max(_SEPARATORS, key=merit)


def cut(name: str, blocks: Iterable[bytes], separator: str, skip: int, width: int) -> Iterator[pl.DataFrame]:
    """A frame for each block, with `width` columns and `LINE`, after the first `skip` lines."""
    schema = {str(at): pl.String for at in range(width)}
    line = 1
    for block in blocks:
        if line <= skip:
            *skipped, block = block.split(b"\n", skip + 1 - line)
            line += len(skipped)
            block = block if line > skip else b""
        if not block:
            continue
        mark = _UNIT if separator == "::" else separator
        block = block.replace(b"::", _UNIT.encode()) if separator == "::" else block
        frame = _cut_quickly(block, mark, schema)
        if frame is None or (b'"' in block and frame.height != block.count(b"\n") + (block[-1:] != b"\n")):
            frame = _cut_carefully(name, block, mark, schema, line, frame)
            line += block.count(b"\n")
        else:
            frame = frame.with_row_index(LINE, line)
            line += frame.height
        yield frame


def _cut_quickly(block: bytes, mark: str, schema: dict[str, type[pl.String]]) -> pl.DataFrame | None:
    """Polars reads regular CSV. It gives up on stray quotes and surplus fields, and misreads padding."""
    padding = (b"  ", b"\n ") if mark == " " else (f'{mark} "'.encode(),) if b'"' in block else ()
    if block.startswith(b" ") or any(pad in block for pad in padding):
        return None
    quote = None if mark == _UNIT or b'"' not in block else '"'
    try:
        return pl.read_csv(
            block, has_header=False, separator=mark, quote_char=quote, schema=schema, missing_columns="insert"
        )
    except pl.exceptions.PolarsError:
        return None


def _cut_carefully(
    name: str, block: bytes, mark: str, schema: dict[str, type[pl.String]], line: int, frame: pl.DataFrame | None
) -> pl.DataFrame:
    if frame is not None:  # Only the line numbers are in doubt, as some values hold line breaks.
        spans = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True)) + 1
        return frame.select((spans.cum_sum() - spans + line).alias(LINE), pl.all())
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        reader = csv.reader(
            io.StringIO(block.decode()), delimiter=mark, quoting=quoting, skipinitialspace=True, strict=True
        )
        rows, at, width = [], line, len(schema)
        try:
            for row in reader:
                if any(cell.strip() for cell in row[width:]) and not is_comment(mark.join(row)):
                    raise InputError(
                        f"{name}, line {at}: {len(row)} fields where the table has {width}; "
                        f"put values that contain {mark!r} in double quotes"
                    )
                rows.append([at, *(cell or None for cell in row[:width]), *[None] * (width - len(row))])
                at = line + reader.line_num
        except csv.Error:
            if mark in ",;":  # With other separators, quotes are commonly just text.
                break
        else:
            return pl.DataFrame(rows, {LINE: pl.UInt32, **schema}, orient="row")
    raise InputError(f"{name}, line {at}: a quote is not closed, or text follows it; double any quotes inside")
