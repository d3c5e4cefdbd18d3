"""A log's column of times, as seconds since 1970."""

from collections.abc import Callable, Iterable
from typing import cast

import polars as pl

from nearkin.data import as_ids
from nearkin.data.columns import CellError, DateOrder, blank, date_order_of, parse, refuse
from nearkin.data.log import DAY
from nearkin.readers import names

_SHEET_EPOCH = 25_569  # 1 January 1970, in a spreadsheet's days.


class Clock:
    """Reads a log's times, batch by batch. `everything` gives all the batches, should one leave the `order` open."""

    def __init__(self, order: DateOrder | None, everything: Callable[[], Iterable[pl.Series]]) -> None:
        self._order, self._everything = order, everything

    def seconds(self, time: pl.Series, decimal: str | None) -> pl.Series:
        if not (time.dtype.is_nested() or time.dtype.is_temporal()):
            sample = as_ids(time.drop_nulls().head(100))
            if _all_like(sample, r"^\d{9,}$"):  # Plain Unix time, which is spared the slower tests.
                return _from_numbers(time, decimal)
            sample = sample.filter(~blank(sample))
            if _all_like(sample, r"^\d\d?:\d\d(:\d\d)?$"):
                refuse(time, ~blank(time), "has no date; name another --time-col, or give --time-col none")
            if self._order is None and sample.str.contains(r"^\d\d?[-/.]\d\d?[-/.]").any():
                self._order = next(filter(None, map(date_order_of, self._everything())), None)
            numeric = parse(sample, "number", strict=False).count() > sample.len() / 2
            if numeric and not _all_like(sample, r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$"):
                return _from_numbers(time, decimal)
        try:
            return parse(time, "date", date_order=self._order).dt.epoch("us") / 1e6
        except CellError as error:
            raise CellError(f"{error} (--time-col none leaves times out)", error.row) from None


def _all_like(sample: pl.Series, pattern: str) -> bool:
    return len(sample) > 0 and sample.str.contains(pattern).all()


def _from_numbers(time: pl.Series, decimal: str | None) -> pl.Series:
    """Days, seconds or fractions of one, as their size shows."""
    numbers = parse(time, "number", decimal=decimal)
    low, high = cast(float, numbers.min()), cast(float, numbers.max())
    if {"date", "day", "datum", "at", "on"} & {*names.tokens(numbers.name)} and high < 80_000:
        return (numbers - (_SHEET_EPOCH if low > 20_000 else 0)) * DAY
    unit = next((unit for unit in (1e9, 1e6, 1e3) if high > 1e8 * unit), 1)
    return numbers if unit == 1 else numbers / unit
