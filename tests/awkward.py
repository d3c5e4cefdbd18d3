"""Two camps of readers, over items whose titles would break a careless page, plot or export."""

from functools import cache

import numpy as np
import polars as pl

from nearkin.readers.datasets import read
from nearkin.trainers import Factors

IDS = [f"{camp}{number}" for camp in "AB" for number in range(1, 9)]
AWKWARD = {
    "A2": "tab\there",
    "A3": "two\nlines",
    "A4": "</script><b>bold<img src=x onerror=alert(1)>",
    "A5": "🚀 火箭",
    "A6": "=1+1",
    "A7": "$x^2$",
    "A8": '"quoted $\\frac{$ <!-- $style',
}
TITLES = {id: AWKWARD.get(id, f"Book {id}") for id in IDS}


@cache
def dataset():
    random, rows = np.random.default_rng(0), []
    for user in range(80):
        own, other = (IDS[:8], IDS[8:]) if user < 40 else (IDS[8:], IDS[:8])
        rows += [(f"reader-{user}", str(item), 5) for item in random.choice(own, 4, replace=False)]
        rows += [(f"reader-{user}", str(random.choice(other)), 1)]
    items = {
        "id": IDS,
        "title": list(TITLES.values()),
        "shelf": ["_$a^$<i>", "plain"] * 8,
        "genre": ["Rockets"] * 8 + ["Baking"] * 8,
        "year": range(1990, 2006),
    }
    users = {"id": [f"reader-{user}" for user in range(80)], "town": ["Northville"] * 40 + ["Southville"] * 40}
    log = pl.DataFrame(rows, ["user", "item", "rating"], orient="row")
    return read(log, items=pl.DataFrame(items), users=pl.DataFrame(users))


@cache
def model():
    return Factors().fit(dataset())
