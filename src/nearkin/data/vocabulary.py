"""Ids are text; rows are positions in a matrix. A vocabulary maps one to the other."""

import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from nearkin.arrays import Ints

SCANS, FEW = 20, 1000


def as_id(value: object) -> str:
    """The id that a value stands for: 7, 7.0 and " 7" all mean "7". Accents are composed (NFC)."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", str(value).strip())


def as_ids(values: Iterable[Any]) -> pl.Series:
    """`as_id` for a whole column. Missing values stay missing."""
    if not isinstance(values, pl.Series):
        return pl.Series([None if value is None else as_id(value) for value in values], dtype=pl.String)
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if values.dtype.is_integer():
        return values.cast(pl.String)
    text = values.cast(pl.String).str.strip_chars()
    return text if text.str.len_bytes().equals(text.str.len_chars()) else text.str.normalize("NFC")


class Vocabulary:
    """Distinct ids, in the order of their rows."""

    def __init__(self, ids: Iterable[Any] = ()) -> None:
        self.ids, self._scans = as_ids(ids).alias("id"), 0

    @classmethod
    def of(cls, *columns: pl.Series) -> Self:
        """Every id in the columns, whatever their order: shortest first, then by text."""
        return cls.numbered(pl.concat([as_ids(column).alias("id") for column in columns]))[0]

    @classmethod
    def numbered(cls, ids: pl.Series) -> tuple[Self, Ints]:
        """The vocabulary `of` these ids, and the row of each in it."""
        id, rows = pl.col("id"), np.empty(len(ids), np.int32)
        ordered = ids.to_frame("id").with_row_index().sort(id.str.len_bytes(), id)
        is_new = ordered.select(id.ne_missing(id.shift())).to_series()
        rows[ordered["index"].to_numpy()] = is_new.cum_sum().to_numpy() - 1
        return cls(ordered["id"].filter(is_new)), rows

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, id: object) -> bool:
        return self.row(as_id(id)) is not None

    def row(self, id: str) -> int | None:
        """One id's row. A command asks for a few, so at first it scans: a million ids take half a second to index."""
        self._scans += 1
        return self.ids.index_of(id) if self._scans <= SCANS and id.isascii() else self.index.get(id)

    @cached_property
    def index(self) -> dict[str, int]:
        """The row of each id, for look-ups one at a time."""
        index = dict(zip(self.ids.to_list(), range(len(self)), strict=True))
        vars(self)["row"] = index.get  # It takes the method's place.
        return index

    def rows(self, ids: Iterable[Any]) -> Ints:
        """The row of each id, or -1 where it is unknown."""
        if isinstance(ids, list | tuple) and len(ids) <= FEW:  # A join would hash every known id again.
            rows = (None if id is None else self.row(as_id(id)) for id in ids)
            return np.array([-1 if row is None else row for row in rows], np.int32)
        known = self.ids.to_frame().with_row_index("row")
        found = as_ids(ids).to_frame("id").join(known, on="id", how="left", maintain_order="left")
        return found["row"].cast(pl.Int32).fill_null(-1).to_numpy(writable=True)


class Numbering:
    """Numbers a long column batch by batch, keeping each id once and four bytes a row.

    Ids are told apart by a 64-bit hash, which is several times faster than a join on text. Among ten million
    ids, the chance that any two share one is three in a million.
    """

    def __init__(self) -> None:
        self._slots, self._count = np.empty((0, 2), np.int64), 0
        self._ids: list[pl.Series] = []
        self._rows = bytearray()  # It grows in place, where joining arrays would hold them all twice.

    def add(self, column: pl.Series) -> None:
        column = column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column
        rows, firsts = self._number(column.hash().to_numpy(writable=True).view(np.int64))
        # Copied, so that the few ids kept do not hold the whole batch's text in memory.
        self._ids.append(column.gather(firsts).cast(pl.String) + "")
        self._rows += rows.data

    def finish(self) -> tuple[Vocabulary, Ints]:
        """The vocabulary, and the row in it of every value added."""
        vocabulary, final = Vocabulary.numbered(as_ids(pl.concat(self._ids, rechunk=True)))
        rows = np.frombuffer(self._rows, np.int32)
        for piece in np.array_split(rows, 1 + (len(rows) >> 16)):
            piece[:] = final.take(piece)
        return vocabulary, rows

    def _number(self, keys: Ints) -> tuple[Ints, Ints]:
        from nearkin.kernels.numbering import number

        before, needed = self._count, int(1.3 * (self._count + len(keys)))
        if needed > len(self._slots):
            old = self._slots[self._slots[:, 1] >= 0]
            self._slots, self._count = np.full((1 << needed.bit_length(), 2), -1), 0
            self._number(old[old[:, 1].argsort(), 0])
        rows, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
        self._count = number(keys, self._slots, self._count, rows, firsts)
        return rows, firsts[: self._count - before]
