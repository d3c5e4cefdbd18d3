"""Sources whose columns have types already: Parquet, Polars and pandas frames, and sparse matrices."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.data import as_ids
from nearkin.errors import InputError
from nearkin.readers.streams import File, opened, plain_name
from nearkin.readers.tables.header import Header
from nearkin.readers.tables.table import LINE, Table, distinct, unreadable

_BATCH = 1 << 20


def parquet(file: File) -> Table:
    if isinstance(file, Path) and file.suffix == plain_name(file).suffix:
        return lazy(str(file), pl.scan_parquet(file, glob=False))
    with opened(file) as stream:
        return lazy(str(file), pl.scan_parquet(io.BytesIO(stream.read())))


def lazy(name: str, rows: pl.LazyFrame) -> Table:
    def batches(wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        try:
            for start in range(0, max(rows.select(pl.len()).collect().item(), 1), _BATCH):
                batch = rows.select(pl.selectors.by_name(wanted)).slice(start, _BATCH).collect()
                yield batch.with_row_index(LINE, start + 1)
        except pl.exceptions.PolarsError as error:
            raise unreadable(name, error) from None

    return Table(name, rows.collect_schema().names(), batches)


def column_of(name: str, values: list[Any]) -> pl.Series:
    """Python values as a column. A mixture of kinds becomes text."""
    values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    kinds = {type(value) for value in values} - {type(None)}
    if len(kinds) > 1 or kinds == {dict} or (kinds == {int} and any(abs(v or 0) >> 63 for v in values)):
        return as_ids(values).alias(name)
    column = pl.Series(name, values, strict=False)
    return as_ids(values).alias(name) if column.dtype == pl.Object else column


def in_memory(source: Any) -> Table:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        table = lazy("the frame", source.lazy().collect().lazy())
        numbered = all(re.fullmatch(r"column_\d+", name) for name in table.columns)
        return replace(table, header=Header(0, None if numbered else ()))
    if hasattr(source, "tocoo"):
        cells = source.tocoo()
        return lazy("the matrix", pl.LazyFrame({"user": cells.row, "item": cells.col, "value": cells.data}))
    if not hasattr(source, "iloc") or source.ndim != 2:
        raise InputError(f"cannot read a {type(source).__name__}; give a path, a frame or a sparse matrix")
    if any(name is not None and name not in source.columns for name in source.index.names):
        source = source.reset_index(allow_duplicates=True)
    numbered = list(source.columns) == list(range(source.shape[1]))
    columns = []
    for at, name in enumerate(distinct(["" if numbered else str(name) for name in source.columns])):
        column = source.iloc[:, at]
        if str(column.dtype) != "object" and (find_spec("pyarrow") or hasattr(column.dtype, "char")):
            columns.append(pl.Series(name, column))
        else:
            columns.append(column_of(name, column.astype(object).where(column.notna(), None).tolist()))
    return replace(lazy("the frame", pl.LazyFrame(columns)), header=Header(0, None if numbered else ()))
