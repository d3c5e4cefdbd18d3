"""JSON: one object a line, or one array of objects, perhaps under a key."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from nearkin.errors import InputError
from nearkin.readers.streams import File, blocks
from nearkin.readers.tables.frames import column_of, lazy
from nearkin.readers.tables.table import LINE, Format, Table


def from_json(file: File, format: Format) -> Table:
    start = next(blocks(file, format.encoding, 1 << 12), b"")
    if re.match(rb"\s*\{.*\}\s*(\n\s*\S|$)", start) and not re.match(rb"\s*\{.*:\s*\[\s*\{.*\}\s*$", start):
        return Table(str(file), next(_lines(file, format)).columns, partial(_batches, file, format), "record")
    values = _loads(file, b"".join(blocks(file, format.encoding)), 1)
    if isinstance(values, dict):
        arrays = [value for value in values.values() if isinstance(value, list)]
        values = arrays[0] if len(arrays) == 1 else None
    return replace(lazy(str(file), _frame(file, values).lazy()), unit="record")


def _batches(file: File, format: Format, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    row = 1
    for frame in _lines(file, format):
        columns = (pl.col(name) if name in frame else pl.lit(None).alias(name) for name in wanted)
        yield frame.with_row_index(LINE, row).select(LINE, *columns)
        row += frame.height


def _lines(file: File, format: Format) -> Iterator[pl.DataFrame]:
    line = 1
    for block in blocks(file, format.encoding):
        try:
            yield pl.read_ndjson(block, infer_schema_length=None)
        except pl.exceptions.PolarsError:  # It neither takes a column of mixed kinds, nor names a broken line.
            yield _frame(file, [value for _, value in json_lines(file, block, line)])
        line += block.count(b"\n")


def _frame(file: File, values: Any) -> pl.DataFrame:
    if not (isinstance(values, list) and values and all(isinstance(value, dict) for value in values)):
        raise InputError(f'{file} is not a table; give objects such as {{"user": "a", "item": "b"}}')
    names = dict.fromkeys(name for value in values for name in value)
    return pl.DataFrame([column_of(name, [value.get(name) for value in values]) for name in names])


def json_lines(file: File, block: bytes, line: int) -> Iterator[tuple[int, Any]]:
    """The number and the value of each line that is not empty."""
    for at, text in enumerate(block.split(b"\n"), line):
        if text.strip():
            yield at, _loads(file, text, at)


def _loads(file: File, text: bytes, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line, why = line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", "too large or too deep")
        raise InputError(f"{file}, line {line}: not valid JSON ({why}); mend or remove it") from None
