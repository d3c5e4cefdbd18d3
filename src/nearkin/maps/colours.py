"""Sorting points into a few coloured groups by an attribute."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.arrays import Floats, Ints
from nearkin.errors import InputError

DISTINCT = [
    *("#3f7fe0", "#f08a24", "#2fa866", "#e0475b", "#9b6be0"),
    *("#1fbdd1", "#f283c8", "#d4b81c", "#a5693c", "#93cf45"),
]
ORDERED = ["#5a55c8", "#3f95dd", "#27b5a0", "#a3c93a", "#f2a52b", "#e5503c"]
GREY = "#b4b8c2"


class Colouring(NamedTuple):
    """`groups` holds each point's place in `labels` and `colours`, or -1 for the grey rest."""

    name: str
    labels: list[str]
    colours: list[str]
    groups: Ints

    def fit(self, vectors: Floats) -> float:
        """How much of the vectors' spread lies between the groups."""
        centre, members = vectors.mean(axis=0), (self.groups == group for group in range(len(self.labels)))
        return sum(
            (some.sum() - 1) * np.sum((vectors[some].mean(axis=0) - centre) ** 2) for some in members if some.any()
        )


def is_ordered(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype in (pl.Date, pl.Datetime)


def is_plain(column: pl.Series) -> bool:
    """Whether it holds single values or tags, and not vectors or records."""
    return not column.dtype.is_nested() or column.dtype == pl.List(pl.String)


def colouring(column: pl.Series) -> Colouring:
    if not is_plain(column):
        raise InputError(f"{column.name!r} holds {column.dtype} values; colour by a category, tags or a number")
    return _ranges(column) if is_ordered(column) else _commonest(column)


def _commonest(column: pl.Series) -> Colouring:
    """The commonest values, in any letter case. Of several tags the rarest, which says most, wins."""
    values = column.to_frame("value").with_row_index("row")
    values = values.explode("value") if column.dtype.is_nested() else values.cast({"value": pl.String})
    values = values.filter(pl.col("value") != "")
    common = values.group_by(key=pl.col("value").str.to_lowercase()).agg("row", pl.col("value").mode().min(), pl.len())
    common = common.sort("len", "key", descending=[True, False]).head(len(DISTINCT))
    groups = np.full(len(column), -1)
    for group, rows in enumerate(common["row"]):
        groups[rows.to_numpy()] = group
    used = np.unique(groups[groups >= 0])
    groups = np.where(groups < 0, -1, np.searchsorted(used, groups))
    return Colouring(column.name, common["value"][used].to_list(), DISTINCT[: len(used)], groups)


def _ranges(column: pl.Series) -> Colouring:
    """Ranges that hold about as many points each; or, if there are few values, one group for each."""
    numbers = column.to_physical().cast(pl.Float64).to_numpy()
    known = np.isfinite(numbers)
    starts = np.unique(numbers[known])
    if len(starts) > len(ORDERED):
        rest, firsts = np.sort(numbers[known]), []
        for left in range(len(ORDERED), 0, -1):  # Each shares out what is left, as one value may be most of all.
            firsts += rest[:1].tolist()
            rest = rest[rest > rest[max(len(rest) // left - 1, 0)]] if len(rest) else rest
        starts = np.array(firsts)
    groups = np.where(known, np.searchsorted(starts, numbers, "right") - 1, -1)
    members = (column.filter(groups == group) for group in range(len(starts)))
    labels = [" to ".join(dict.fromkeys([spelled(some.min()), spelled(some.max())])) for some in members]
    shades = np.linspace(0, len(ORDERED) - 1, len(starts)).round().astype(int)
    return Colouring(column.name, labels, [ORDERED[shade] for shade in shades], groups)


def spelled(value: Any) -> str:
    """An attribute's value as a person would write it."""
    if isinstance(value, list):
        return ", ".join(map(spelled, value))
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:.7g}"
    return "" if value is None else str(value).removesuffix(" 00:00:00")
