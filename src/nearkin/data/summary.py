"""What a dataset holds, for people to read."""

import numpy as np
import polars as pl

from nearkin.data.dataset import Dataset, Source


def lines(data: Source) -> list[str]:
    """How it was read, and its size."""
    pairs = int(data.graph.users.degrees.sum())
    users, items = (f"{len(side):,} {side.noun}s" for side in (data.users, data.items))
    rule = {"ratings": "the latest rating stands", "events": "their counts are added up", "links": "each counts once"}
    merged = [f"merged {len(data) - pairs:,} rows that repeat a pair: {rule[data.kind]}"] * (pairs < len(data))
    return [*data.notes, *merged, f"{data.kind}: {pairs:,} pairs of {users} and {items}"]


def top(data: Dataset, k: int) -> dict[str, pl.DataFrame]:
    """Under a heading each, the ids, titles and counts of the users and of the items with most pairs.

    Where links lead to the items themselves, as between books, the most linked items follow.
    """
    users, items = (
        pl.DataFrame({"id": side.ids, "title": side.titles, "count": shards.degrees})
        for side, shards in zip((data.users, data.items), data.graph, strict=True)
    )
    noun = data.items.noun
    if data.kind != "links":
        tables = {f"Most popular {noun}s": items, f"Most active {data.users.noun}s": users}
    else:
        name = pl.col("id").str.to_lowercase()
        linked = (
            items.drop("count")
            .with_columns(name=name)
            .join(users.select("count", name=name), "name", maintain_order="left")
        )
        tables = {
            "Most linked pages": users,
            f"Most linked {noun}s": linked.drop("name"),
            f"{noun.capitalize()}s with most links": items,
        }
    return {
        heading: rows[np.argsort(-rows["count"].to_numpy(), stable=True)[:k]]
        for heading, rows in tables.items()
        if rows.height
    }
