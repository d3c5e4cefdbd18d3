"""A table, and what the user says about how it is written."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import get_args

import polars as pl

from nearkin.data.columns import CellError, DateOrder
from nearkin.errors import InputError, check_choice
from nearkin.readers.streams import check_encoding
from nearkin.readers.tables.header import Header

LINE = "\0line"  # The column that says where each row came from.
Batches = Callable[[Sequence[str]], Iterator[pl.DataFrame]]


@dataclass(frozen=True)
class Format:
    """What the user says about how files are written. None means that it is worked out."""

    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_order: DateOrder | None = None
    wanted: Sequence[str] = ()  # Column names that options mention, which help to find the header.
    topic: frozenset[str] = frozenset()  # What a catalogue's sheet may be called.

    def __post_init__(self) -> None:
        check_choice("--decimal", self.decimal, (".", ","))
        check_choice("--date-order", self.date_order, get_args(DateOrder))
        if self.encoding is not None:
            check_encoding(self.encoding)


@dataclass(frozen=True)
class Table:
    """`batches(columns)` gives those columns and `LINE`, which counts in `unit`s."""

    name: str
    columns: Sequence[str]
    batches: Batches
    unit: str = "row"
    header: Header = Header(0, ())  # noqa: RUF009
    decimal: str | None = "."
    notes: tuple[str, ...] = ()
    first: pl.DataFrame | None = None  # Some first rows, if opening the table has read them already.

    def whole(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return pl.concat(self.batches(columns or self.columns), how="vertical_relaxed")

    def head(self, columns: Sequence[str]) -> pl.DataFrame:
        if self.first is not None:
            return self.first[list(columns)]
        return next((batch.head(100) for batch in self.batches(columns) if batch.height), pl.DataFrame())

    @contextmanager
    def locating(self, batch: pl.DataFrame) -> Iterator[None]:
        """Add the file and the line to an error about one of the batch's values."""
        try:
            yield
        except CellError as error:
            raise InputError(f"{self.name}, {self.unit} {batch[LINE][error.row]}, {error}") from None


def distinct(names: Sequence[str]) -> list[str]:
    """Names that are blank, repeated, or patterns to Polars get their position added."""
    return [
        f"{name or 'column'} {at + 1}" if re.fullmatch(r"\*?|\^.*\$", name) or name in names[:at] else name
        for at, name in enumerate(names)
    ]


def unreadable(file: object, error: BaseException) -> InputError:
    return InputError(f"{file} cannot be read ({str(error).splitlines()[0]:.120}); export it again")
