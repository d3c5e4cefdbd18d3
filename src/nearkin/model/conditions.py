"""Conditions on attributes, such as `genre=Comedy` or `year>=1990`."""

import operator
import re

import polars as pl

from nearkin.arrays import Mask
from nearkin.data import Catalogue
from nearkin.data.columns import parse
from nearkin.errors import InputError
from nearkin.progress import log
from nearkin.wording import listed

ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
PERIODS = {"1y": r"\d{4}", "1mo": r"\d{4}-\d\d", "1d": r"[^:]*"}  # By how much of a date is written.
CONDITION = re.compile(r"([^=!<>]+)(>=|<=|!=|==|=|>|<)(.*)", re.DOTALL)


def spelled(catalogue: Catalogue, name: str) -> str | None:
    """A column's own name, from any letter case; "genre" also finds "genres"."""
    names, wanted = catalogue.table.columns, name.strip().lower()
    close = (other for other in names if other.lower().removesuffix("s") == wanted.removesuffix("s"))
    return name if name in names else next(close, None)


def attribute(catalogue: Catalogue, name: str) -> pl.Series:
    if found := spelled(catalogue, name):
        return catalogue.table[found]
    names = ", ".join(catalogue.table.columns)
    raise InputError(f"the {catalogue.noun}s have no column {name.strip()!r}; they have {names}")


def meets(catalogue: Catalogue, condition: str) -> Mask:
    """Which rows meet the condition. `a|b` means either; a tag set is equal to each of its tags."""
    parsed = CONDITION.fullmatch(condition)
    if not parsed:
        raise InputError(f"{condition!r} is not a condition; write one like genre=Comedy or 'year>=1990'")
    column, sign, text = attribute(catalogue, parsed[1]), parsed[2], parsed[3].strip()
    parts = [text] if sign in ORDERINGS else [*map(str.strip, text.split("|"))]
    values = pl.Series(column.name, parts)
    if column.dtype.is_numeric() or column.dtype.is_temporal() or sign in ORDERINGS:
        type = "date" if column.dtype.is_temporal() else "number"
        try:
            column, values = parse(column, type), parse(values, type)  # type: ignore[arg-type]
        except InputError:
            values = values.clear(1)
        if values.has_nulls():
            raise InputError(f"{condition!r} cannot be tested: both {column.name!r} and {text!r} must be {type}s")
        if type == "date":  # "2024" stands for the whole year.
            periods = {next((it for it, form in PERIODS.items() if re.fullmatch(form, part)), "1us") for part in parts}
            if len(periods) > 1:
                raise InputError(f"{condition!r} mixes years, months, days or times; write its dates alike")
            column = column.dt.truncate(periods.pop())
        if sign in ORDERINGS:
            return ORDERINGS[sign](column, values[0]).fill_null(False).to_numpy()
        found = column.is_in(values.to_list())
    else:
        wanted = [*values.str.to_lowercase(), text.lower()]
        equal = pl.element().cast(pl.String).str.to_lowercase().is_in(wanted)
        tags = column if isinstance(column.dtype, pl.List) else column.reshape((-1, 1)).arr.to_list()
        found = tags.list.eval(equal).list.any()
        if not found.any():
            _hint(catalogue, column.name, tags.explode(), text)
    return found.fill_null(False).to_numpy() != (sign == "!=")


def _hint(catalogue: Catalogue, name: str, values: pl.Series, text: str) -> None:
    counts = values.drop_nulls().alias("value").value_counts().sort("count", "value", descending=True)
    usual = listed(counts["value"].head(6).to_list(), 5)
    log.warning("no %s has %s %r; the commonest are %s", catalogue.noun, name, text[:60], usual)
