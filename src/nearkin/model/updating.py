"""Folding new pairs, users and items into a model, and taking users out."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.arrays import Floats, Ints, Mask, unit
from nearkin.data import Catalogue, Dataset, Pairs, as_ids
from nearkin.data.dataset import require_read
from nearkin.data.encoding import Encoder
from nearkin.data.shards import Shards
from nearkin.errors import InputError, UnknownIdError
from nearkin.kernels.grouping import tally
from nearkin.model.conditions import spelled
from nearkin.model.model import Model
from nearkin.model.neighbours import directions, from_links
from nearkin.model.placing import Rule, Side, Space
from nearkin.model.shelf import several
from nearkin.model.weighting import Weighting
from nearkin.parallel import threads

GROWTH = 0.05  # An item stays put unless at least this share of its pairs is new.


class Change(NamedTuple):
    """The rows of one side that move, with their pairs and encoded features before and after."""

    rows: Ints
    old_pairs: Pairs
    old_features: Any
    pairs: Pairs
    features: Any


@threads()
def updated(model: Model, data: Dataset | None, users: Any, items: Any, forget: Iterable[Any]) -> Model:
    require_read(data)
    if data is not None and (data.kind == "ratings") != (model.kind == "ratings"):
        raise InputError(f"the model holds {model.kind} and the new rows are {data.kind}; use --kind {model.kind}")
    if data is not None or users is not None or items is not None:
        model = _folded(model, data, users, items)
    forget = as_ids(several(forget))
    return _without(model, forget) if len(forget) else model


def _folded(model: Model, data: Dataset | None, user_table: Any, item_table: Any) -> Model:
    if data is not None and model.kind == "links":
        data = replace(data, users=_as_spelled_in(model.users, data.users))
    users = _grown(model.users, None if data is None else data.users, user_table)
    items = _grown(model.items, None if data is None else data.items, item_table)
    old = model.seen
    old = replace(old, starts=np.pad(old.starts, (0, len(users) - old.height), "edge"), width=len(items))
    new = Pairs.empty(len(users), len(items)) if data is None else _renumbered(data, users, items, model)
    seen = _joined(old, new, model.kind == "events")
    support = tally(seen.cols, len(items))

    changed_users = _changed(model.users, users) | (new.degrees > 0)
    changed_items = _changed(model.items, items) | (tally(new.cols, len(items)) > GROWTH * support)
    old_by_item, by_item = (pairs.where(changed_items[pairs.cols]).transposed() for pairs in (old, seen))
    user_change = _change(changed_users, old, seen, model.users, users, model.user_encoder)
    item_change = _change(changed_items, old_by_item, by_item, model.items, items, model.item_encoder)

    ranking = model.ranking and _moved(model.ranking, user_change, item_change, seen, model.weighting)
    rating = model.rating and _moved(model.rating, user_change, item_change, seen, model.weighting)
    neighbours, indexes = model.neighbours, {}
    if ranking and neighbours:
        rows, pairs = item_change.rows, item_change.pairs
        if model.kind == "links":
            own = from_links(ranking.users, seen.degrees, len(items), pairs)
        else:
            own = directions(ranking.items, ranking.items.vectors[rows])
        vectors = _padded(neighbours.vectors, len(items))
        vectors[rows] = neighbours.blend(own, pairs.degrees, item_change.features)
        neighbours = replace(neighbours, vectors=vectors)
        tables = {"ranking": ranking.items.vectors, "neighbours": vectors}
        indexes = {name: index.updated(tables[name], rows) for name, index in model.indexes.items()}
    return replace(
        model,
        users=users,
        items=items,
        seen=seen,
        support=support,
        popularity=model.weighting.popularity(seen),
        ranking=ranking,
        rating=rating,
        neighbours=neighbours,
        indexes=indexes,
    )


def _as_spelled_in(known: Catalogue, links: Catalogue) -> Catalogue:
    """Links that differ from known ones only in letter case are those links."""
    spelling = dict(zip(known.ids.str.to_lowercase(), known.ids, strict=True))
    ids = [id if id in known.vocabulary else spelling.get(id.lower(), id) for id in links.ids]
    return replace(links, table=links.table.with_columns(id=pl.Series(ids, dtype=pl.String)))


def _grown(catalogue: Catalogue, *additions: Any) -> Catalogue:
    for addition in (addition for addition in additions if addition is not None):
        table = addition.table if isinstance(addition, Catalogue) else _frame(addition, catalogue.noun)
        for name in table.columns:
            if (own := spelled(catalogue, name)) and own not in table.columns:
                table = table.rename({name: own})
        if "id" not in table.columns or (as_ids(table["id"]).fill_null("") == "").any():
            raise InputError(f"every new {catalogue.noun} needs a value in a column named 'id'")
        catalogue = catalogue.merged(table)
    return catalogue


def _frame(table: Any, noun: str) -> pl.DataFrame:
    try:
        return pl.DataFrame(table, strict=False)
    except (pl.exceptions.PolarsError, TypeError, ValueError):
        raise InputError(f"the new {noun}s are not a table; give a frame, or a dictionary of columns") from None


def _renumbered(data: Dataset, users: Catalogue, items: Catalogue, model: Model) -> Pairs:
    """The new pairs in the model's rows. They count as being as recent as the model."""
    log, scale = data.renumbered(users.vocabulary, items.vocabulary), model.weighting.scale
    if scale and log.value is not None and len(outside := log.value[(log.value < scale[0]) | (log.value > scale[1])]):
        raise InputError(f"the rating {outside[0]:g} is outside the model's {scale[0]:g} to {scale[1]:g}; train again")
    return Dataset(model.kind, users, items, log).pairs


def _joined(old: Pairs, new: Pairs, add: bool) -> Pairs:
    rows, cols = np.append(old.rows, new.rows), np.append(old.cols, new.cols)
    age = None if old.age is None else np.append(old.age, np.zeros(len(new), np.float32))
    return Pairs.merge(rows, cols, np.append(old.value, new.value), age, (old.height, old.width), add)


def _changed(old: Catalogue, new: Catalogue) -> Mask:
    """The rows that are new, or whose features are."""
    changed = np.arange(len(new)) >= len(old)
    for name in {name for feature in old.features for name in feature.columns}:
        changed[: len(old)] |= old.table[name].ne_missing(new.table[name].head(len(old))).to_numpy()
    return changed


def _change(changed: Mask, old_pairs: Pairs, pairs: Pairs, old: Catalogue, new: Catalogue, encoder: Encoder) -> Change:
    rows = np.flatnonzero(changed)
    known = rows[rows < len(old)]
    old_features, features = encoder.matrix(old.table[known]), encoder.matrix(new.table[rows])
    return Change(rows, old_pairs.take(known), old_features, pairs.take(rows), features)


def _padded(vectors: Floats, height: int) -> Floats:
    return np.pad(vectors, ((0, height - len(vectors)), (0, 0)))


def _place(pairs: Pairs, features: Any, side: Side, other: Floats, weighting: Weighting) -> Floats:
    return side.place(pairs, features, other, weighting)


def _placed(side: Side, pairs: Pairs, features: Any, other: Floats, weighting: Weighting) -> Floats:
    out = np.empty((pairs.height, other.shape[1]), np.float32)
    return Shards.of(pairs).fill(out, _place, (features,), side, other, weighting)


def _moved(space: Space, users: Change, items: Change, seen: Pairs, weighting: Weighting) -> Space:
    """Move each changed row as far as its rule's answer moves, which keeps what training found beyond the rule."""
    sides, changes = (space.users, space.items), (users, items)
    vectors = [_padded(space.users.vectors, seen.height), _padded(space.items.vectors, seen.width)]
    leads = []
    for side, other, change, mine in zip(sides, sides[::-1], changes, vectors, strict=True):
        known, lead = change.old_pairs.height, np.zeros_like(mine[change.rows])
        lead[:known] = mine[change.rows[:known]]
        lead[:known] -= _placed(side, change.old_pairs, change.old_features, other.vectors, weighting)
        leads.append(lead)
        fresh = change.rows[known:]  # At first by their features alone, for the other side to build on.
        mine[fresh] = _placed(side, Pairs.empty(len(fresh), 0), change.features[known:], other.vectors, weighting)
    for at in (0, 1, 0) if len(items.rows) else (0,):
        side, change = sides[at], changes[at]
        moved = leads[at] + _placed(side, change.pairs, change.features, vectors[1 - at], weighting)
        for rule in (rule for rule in side.rules if rule.length):
            paired = change.pairs.degrees > 0
            moved[paired, rule.columns] = rule.length * unit(moved[paired, rule.columns])
        vectors[at][change.rows] = moved
    return Space(*(replace(side, vectors=mine) for side, mine in zip(sides, vectors, strict=True)))


def _without(model: Model, ids: pl.Series) -> Model:
    """Drop all that is stored under these users: ids, attributes, pairs and vectors."""
    gone = model.users.vocabulary.rows(ids)
    if (gone < 0).any():
        raise UnknownIdError(f"no {model.users.noun} has the id {ids[int(gone.argmin())]!r}, so nothing was forgotten")
    kept = np.setdiff1d(np.arange(len(model.users)), gone)

    def forgetful(rule: Rule) -> Rule:
        if rule.context is None:
            return rule
        vectors = rule.context.vectors
        return replace(rule, context=replace(rule.context, vectors=vectors[kept[kept < len(vectors)]]))

    def reduced(space: Space | None) -> Space | None:
        if space is None:
            return None
        users = replace(space.users, vectors=space.users.vectors[kept])
        return Space(users, replace(space.items, rules=tuple(map(forgetful, space.items.rules))))

    seen = model.seen.take(kept)
    return replace(
        model,
        users=model.users.take(kept),
        seen=seen,
        support=tally(seen.cols, seen.width),
        popularity=model.weighting.popularity(seen),
        ranking=reduced(model.ranking),
        rating=reduced(model.rating),
    )
