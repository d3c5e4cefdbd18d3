"""Why an entry is in a list. Each function gives a few reasons, best first, for each of `rows`."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from nearkin.arrays import Ints
from nearkin.data import Pairs
from nearkin.data.encoding import Encoder
from nearkin.wording import counted

if TYPE_CHECKING:
    from nearkin.model.model import Model

Reasons = list[tuple[str, ...]]
MOST = 3


def from_history(model: "Model", user: int | Pairs, rows: Ints) -> Reasons:
    """The titles in a user's history that add most to each item's score."""
    assert model.ranking
    history = user if isinstance(user, Pairs) else model.seen.between(user, user + 1)
    side, vectors = model.ranking.users, model.ranking.items.vectors
    credit = sum(rule.credit(rule.weighed(history, model.weighting), vectors, rows) for rule in side.rules)
    titles = model.items.titles[history.cols].to_list()
    return [tuple(titles[at] for at in np.argsort(-shares)[:MOST] if shares[at] > 0) for shares in credit]  # type: ignore[union-attr]


def for_audience(model: "Model", item: int, rows: Ints) -> Reasons:
    """What each user has met that speaks for the item."""
    return [from_history(model, row, np.array([item]))[0] for row in rows.tolist()]


def items_share(model: "Model", item: int | tuple[pl.DataFrame, Ints], rows: Ints) -> Reasons:
    """The rarest links and features that an item, or a new one's table and links, shares with each other item.

    Users are counted and never named.
    """
    table, mine = (model.items.table[item], model.seen_by.of(item)) if isinstance(item, int) else item
    reasons = _features_shared(model.item_encoder, table, model.items.table[rows])
    for at, row in enumerate(rows.tolist()):
        shared = np.intersect1d(mine, model.seen_by.of(row))
        if model.kind == "links":
            rarest = shared[np.argsort(model.user_titles.support[shared], kind="stable")[:MOST]]
            reasons[at] = (*model.users.titles[rarest], *reasons[at])[:MOST]
        elif len(shared):
            reasons[at] += (f"{counted(len(shared), model.users.noun)} in common",)
    return reasons


def users_share(model: "Model", user: int, rows: Ints) -> Reasons:
    """The pages that two links share. What another person has met is only counted."""
    shared = [np.intersect1d(model.seen.of(user), model.seen.of(row)) for row in rows.tolist()]
    if model.kind == "links":
        return [tuple(model.items.titles[items[:MOST]]) for items in shared]
    return [(f"{counted(len(items), model.items.noun)} in common",) for items in shared]


def _features_shared(encoder: Encoder, one: pl.DataFrame, others: pl.DataFrame) -> Reasons:
    found: list[list[tuple[float, str]]] = [[] for _ in range(others.height)]
    for field in (field for field in encoder.fields if field.tokens):
        mine, theirs = field.encode(one).cols, field.encode(others)
        for at, shared in enumerate(found):
            cols = np.intersect1d(mine, theirs.of(at))
            shared += [(-field.stats[col], f"{field.feature.name}: {field.tokens[col]}") for col in cols]
    return [tuple(text for _, text in sorted(shared)[:MOST]) for shared in found]
