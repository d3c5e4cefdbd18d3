"""Telling a source's format."""

import re
from dataclasses import replace
from typing import Any

import polars as pl

from nearkin.errors import InputError
from nearkin.readers.streams import File, opened, plain_name
from nearkin.readers.tables import frames, grids, objects
from nearkin.readers.tables.table import Format, Table, unreadable


def open_table(source: Any, format: Format) -> Table:
    """`source` is a file, a Polars or pandas frame, or a SciPy sparse matrix."""
    if not isinstance(source, File):
        return frames.in_memory(source)
    with opened(source) as stream:
        start = stream.read(1 << 12)
    suffix = plain_name(source).suffix
    if not start.strip():
        raise InputError(f"{source} is empty; export it again")
    try:
        if start.startswith(b"PAR1"):
            table = frames.parquet(source)
        elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            table = grids.workbook(source, format)
        elif suffix in (".json", ".jsonl", ".ndjson") or re.match(rb'\s*\[?\s*\{\s*"', start):
            table = objects.from_json(source, format)
        else:
            table = grids.text(source, format)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise unreadable(source, error) from None
    return replace(table, decimal=format.decimal or table.decimal)
