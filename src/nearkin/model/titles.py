"""From what a person types to a row, and from rows to what a person reads."""

from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from nearkin.arrays import Floats, Ints
from nearkin.data import Catalogue, as_id
from nearkin.errors import UnknownIdError
from nearkin.model.hits import Hit, Hits
from nearkin.progress import log
from nearkin.wording import counted

_new = tuple.__new__  # Twice as fast as calling a named tuple's class.
MAX_TEXT = 500
MAX_UNKNOWN = 100  # Each costs a search for close matches.


def _keys(titles: pl.Series) -> pl.DataFrame:
    """Ever looser forms of each title: "Matrix, The (1999)" gives "the matrix (1999)", "the matrix", "matrix"."""
    plain = pl.col("title").str.normalize("NFKD").str.replace_all(r"[\u0300-\u036f]", "").str.to_lowercase()
    spaced = plain.str.replace_all(r"[\s_]+", " ").str.strip_chars()
    whole = spaced.str.replace(r"^([^(]+), (the|an?|l[ae]s?|il|el|das|der|die)( \(|$)", "${2} ${1}${3}")
    keys = titles.to_frame("title").select(whole=whole)
    keys = keys.with_columns(short=pl.col("whole").str.replace(r"( \([^()]*\))+$", ""))
    return keys.with_columns(bare=pl.col("short").str.replace(r"^(the|an?) ", ""))


class Titles:
    """Look-ups in one catalogue. Of equally good matches, the one with most `support` comes first."""

    def __init__(self, catalogue: Catalogue, support: Ints) -> None:
        self.catalogue, self.support = catalogue, support
        self._by_title = lru_cache(4096)(self._match)
        # Only the rows that are asked for become Python objects.
        self._label = lru_cache(None)(lambda row: (catalogue.ids[row], catalogue.titles[row]))

    @cached_property
    def _table(self) -> pl.DataFrame:
        ids = self.catalogue.ids.str.to_lowercase()
        table = _keys(self.catalogue.titles).with_columns(ids, support=self.support).with_row_index("row")
        return table.sort("support", descending=True, maintain_order=True)

    def hits(self, rows: Ints, scores: Floats, reasons: Iterable[tuple[str, ...]] | None = None) -> Hits:
        found = zip(map(self._label, rows.tolist()), scores.tolist())  # noqa: B905  `strict` costs time here.
        hits = Hits([_new(Hit, (id, title, score, ())) for (id, title), score in found])
        return Hits(hit._replace(because=why) for hit, why in zip(hits, reasons, strict=True)) if reasons else hits

    def find(self, name: object) -> int:
        """The row of an id, or of a title in any letter case, with or without its year."""
        vocabulary = self.catalogue.vocabulary
        if type(name) is str and (row := vocabulary.row(name)) is not None:
            return row
        row = vocabulary.row(text := as_id(name))
        return self._by_title(text[:MAX_TEXT]) if row is None else row

    def find_all(self, names: Iterable[object]) -> tuple[list[int | None], tuple[str, ...]]:
        """The row of each name or None, and the names that match nothing. It is an error if none matches."""
        names, vocabulary, errors = list(names), self.catalogue.vocabulary, {}
        rows = [vocabulary.row(name) if isinstance(name, str) else None for name in names]
        for at in [at for at, row in enumerate(rows) if row is None] if None in rows else ():
            try:
                rows[at] = self.find(names[at])
            except UnknownIdError as error:
                errors[as_id(names[at])] = error
                if len(errors) > MAX_UNKNOWN:
                    raise UnknownIdError(f"over {MAX_UNKNOWN} names are unknown: {error}", error.matches) from None
        for mistake in errors.values():
            if rows.count(None) == len(rows):
                raise mistake
            log.warning("left out: %s", mistake)
        return rows, tuple(errors)

    def named(self, names: Iterable[object]) -> Ints:
        """The rows that a filter means: each name is an id, or else every row that has it for a title."""
        given = {text: self.catalogue.vocabulary.row(text) for text in map(as_id, names)}
        rows = [row for row in given.values() if row is not None]
        if others := [text[:MAX_TEXT] for text, row in given.items() if row is None]:
            keys, columns = _keys(pl.Series(others))["whole"].to_list(), ("whole", "id", "short", "bare")
            found = self._table.filter(pl.any_horizontal(pl.col(columns).is_in(keys)))
            rows += found["row"].to_list()
            known = {key for column in columns for key in found[column]}
            if unknown := [text for text, key in zip(others, keys, strict=True) if key not in known]:
                what = counted(len(unknown), f"unknown {self.catalogue.noun}")
                log.warning("a filter names %s, such as %r", what, unknown[0])
        return np.array(rows, np.int32)

    def _match(self, text: str) -> int:
        whole, table, noun = _keys(pl.Series([text]))["whole"][0], self._table, self.catalogue.noun
        for key in ("whole", "id", "short", "bare"):
            rows = table["row"].filter(table[key] == whole).to_numpy()
            if len(rows) == 1:
                return int(rows[0])
            if len(rows):
                labels = self._labels(rows[:10])
                raise UnknownIdError(f"{text!r} names {len(rows)} {noun}s; give an id: {'; '.join(labels)}", labels)
        labels = self._labels(self.search(text, 5))
        advice = f"; did you mean {' or '.join(labels)}?" if labels else "; give an id or a title that the model has"
        raise UnknownIdError(f"no {noun} is called {text!r}{advice}", labels)

    def _labels(self, rows: Ints) -> list[str]:
        named = zip(self.catalogue.ids[rows], self.catalogue.titles[rows], strict=True)
        return [repr(id) if id == title else f"{title!r} (id {id})" for id, title in named]

    def search(self, text: str, k: int) -> Ints:
        """Titles that are the text, start with it or hold its words; failing those, near spellings."""
        whole, table = _keys(pl.Series([text[:MAX_TEXT]]))["whole"][0], self._table
        if not whole:
            return table["row"].head(k).to_numpy()
        found = table.filter(pl.col("whole").str.contains(word, literal=True) for word in whole.split()[:20])
        exact = pl.any_horizontal(pl.col("whole", "short", "bare") == whole)
        starts = pl.any_horizontal(pl.col("whole", "bare").str.starts_with(whole))
        if found.height:
            return found.sort(~exact, ~starts, maintain_order=True)["row"].head(k).to_numpy()
        from rapidfuzz import fuzz, process

        close = process.extract(
            whole, table["short"].head(200_000).to_list(), scorer=fuzz.ratio, limit=k, score_cutoff=60
        )
        return table["row"].to_numpy()[np.array([match[2] for match in close], int)]
