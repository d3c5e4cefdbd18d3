"""Turning the description of someone or something new into a query. The model does not change."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from nearkin.arrays import Floats, Ints, unit
from nearkin.data import Catalogue, Pairs
from nearkin.errors import InputError
from nearkin.model.conditions import spelled
from nearkin.model.neighbours import directions, from_links
from nearkin.model.shelf import several

if TYPE_CHECKING:
    from nearkin.model.model import Model


def user(
    model: "Model",
    row: int | None,
    liked: Iterable[Any] | None,
    rated: Mapping[Any, float] | None,
    profile: Mapping[str, Any] | None,
) -> tuple[Pairs, Floats | None, tuple[str, ...]]:
    """A user's history, their vector if anything places them, and the names that matched no item.

    If they have a `row`, what is given adds to what the model knows of them.
    """
    names = list(several(liked))
    values = [model.weighting.typical] * len(names)
    if rated:
        names += rated
        values += [_rating(model, name, value) for name, value in rated.items()]
    rows, unknown = model.item_titles.find_all(names)
    given = dict(zip(rows, values, strict=True))
    given.pop(None, None)
    history = _history(given, len(model.items), None if row is None else model.seen.between(row, row + 1))
    if model.ranking is None:
        return history, None, unknown
    features = None
    if profile or row is not None:
        known = {} if row is None else model.users.table.row(row, named=True)
        features = model.user_encoder.matrix(_table(model.users, profile or {}, known))
    query = model.ranking.users.place(history, features, model.ranking.items.vectors, model.weighting)[0]
    placed = (len(history) or (features is not None and features.nnz)) and query.dot(query) > 0
    return history, query if placed else None, unknown


def item(
    model: "Model", features: Mapping[str, Any] | None, links: Iterable[Any] | None
) -> tuple[tuple[pl.DataFrame, Ints], Floats | None, tuple[str, ...]]:
    """A new item's table and links, its vector among the neighbours, and the names that matched no link."""
    rows, unknown = model.user_titles.find_all(several(links))
    linked = _history({row: model.weighting.typical for row in rows if row is not None}, len(model.users), None)
    table = _table(model.items, features or {}, {})
    if model.ranking is None or model.neighbours is None:
        return (table, linked.cols), None, unknown
    encoded, space = model.item_encoder.matrix(table), model.ranking
    if model.kind == "links":
        own = from_links(space.users, model.user_titles.support, len(model.items), linked)
    else:
        own = directions(space.items, space.items.place(linked, encoded, space.users.vectors, model.weighting))
    query = model.neighbours.blend(own, linked.degrees, encoded)[0]
    return (table, linked.cols), unit(query) if query.any() else None, unknown


def _rating(model: "Model", name: Any, value: Any) -> float:
    low, high = model.weighting.scale or (0, 1e30)
    with suppress(TypeError, ValueError, OverflowError):
        if low <= float(value) <= high:
            return float(value)
    allowed = f"a rating from {low:g} to {high:g}" if model.weighting.scale else "a count of 0 or more"
    raise InputError(f"{name!r} is rated {value!r}; give {allowed}")


def _history(given: dict[Any, float], width: int, known: Pairs | None) -> Pairs:
    """One row of pairs: the known ones, then the given ones, which are new and take their place."""
    cols, value = np.fromiter(given, np.int32, len(given)), np.fromiter(given.values(), np.float32, len(given))
    age = None
    if known is not None:
        known = known.where(~np.isin(known.cols, cols))
        age = None if known.age is None else np.append(known.age, np.zeros_like(value))
        cols, value = np.append(known.cols, cols), np.append(known.value, value)
    return Pairs(np.array([0, len(cols)]), cols, value, age, width)


def _table(catalogue: Catalogue, given: Mapping[str, Any], known: dict[str, Any]) -> pl.DataFrame:
    names = sorted({name for feature in catalogue.features for name in feature.columns})
    given = {spelled(catalogue, name) or name: value for name, value in given.items()}
    if strange := given.keys() - {*catalogue.table.columns}:
        advice = f"use {', '.join(names)}" if names else "this model was trained without any"
        raise InputError(f"{min(strange)!r} is not a feature of the {catalogue.noun}s; {advice}")
    try:
        table = pl.DataFrame({name: [value] for name, value in {"id": "", **known, **given}.items()}, strict=False)
    except (pl.exceptions.PolarsError, TypeError, ValueError, OverflowError):
        raise InputError("each feature must be a text, a number or a list of those") from None
    return catalogue.conform(table)
