"""A model's vectors with their ids, in the formats that other tools read."""

from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from nearkin.data import as_ids
from nearkin.errors import InputError
from nearkin.files import StrPath, replacing
from nearkin.model import Among, Model
from nearkin.progress import log
from nearkin.wording import counted

Format = Literal["parquet", "projector", "word2vec"]
PROJECTOR_CONFIG = """embeddings {
  tensor_name: "nearkin"
  tensor_path: "vectors.tsv"
  metadata_path: "metadata.tsv"
}
"""


def export(model: Model, path: StrPath, format: Format = "parquet", among: Among = "items") -> int:
    """Write the vectors that `similar` compares, and return how many. The projector's `path` is a folder."""
    writers = {"parquet": _parquet, "projector": _projector, "word2vec": _word2vec}
    if format not in writers:
        raise InputError(f"format is {format!r}; give {', '.join(writers)}")
    if format == "parquet" and Path(path).suffix.lower() != ".parquet":
        raise InputError(f"{path} would hold Parquet; end its name with .parquet, or choose another --format")
    catalogue, vectors, _ = model.points(among)
    placed = np.asarray(vectors.any(axis=1))
    if not placed.all():
        log.warning("left out %s with no vector, for lack of pairs", counted((~placed).sum(), catalogue.noun))
    table = catalogue.table.select("id", catalogue.titles, pl.exclude("id", "title")).filter(placed)
    writers[format](table, pl.Series("vector", vectors[placed]), Path(path))
    return table.height


def _parquet(table: pl.DataFrame, vectors: pl.Series, path: Path) -> None:
    table = table.rename({"vector": "vector_attribute"}, strict=False)
    with replacing(path) as draft:
        table.insert_column(2, vectors).write_parquet(draft)


def _projector(table: pl.DataFrame, vectors: pl.Series, folder: Path) -> None:
    """The projector splits at every tab and line break, and knows no quoting."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; give a folder for the projector's three files")
    columns = [column.list.join("|") if column.dtype == pl.List(pl.String) else column for column in table]
    cells = [_cells(column) for column in columns if not column.dtype.is_nested()]
    with (
        replacing(folder / "vectors.tsv") as numbers,
        replacing(folder / "metadata.tsv") as metadata,
        replacing(folder / "projector_config.pbtxt") as config,
    ):
        vectors.arr.to_struct().struct.unnest().write_csv(numbers, include_header=False, separator="\t")
        pl.DataFrame(cells).write_csv(metadata, include_header=False, separator="\t", quote_style="never")
        config.write_text(PROJECTOR_CONFIG, "utf-8")


def _cells(column: pl.Series) -> pl.Series:
    """A column under its name. A leading space keeps a spreadsheet from seeing a formula or a quotation."""
    cells = pl.concat([pl.Series(column.name, [column.name]), as_ids(column)])
    cells = cells.str.replace_all(r"[\s\p{Cc}]+", " ")
    is_number = cells.cast(pl.Float64, strict=False).is_not_null().fill_null(False)
    return cells.zip_with(is_number, cells.str.replace(r'^[=+@"-]', " $0"))


def _word2vec(table: pl.DataFrame, vectors: pl.Series, path: Path) -> None:
    """A line of the two sizes, then a line for each id. A space ends the id, so underscores stand in."""
    words = table["id"].str.replace_all(r"[\s\p{Cc}]", "_")
    if len(clashes := table["id"].filter(words.is_duplicated())):
        raise InputError(
            f"the id {clashes[0]!r} and another are the same word once spaces are underscores; use parquet"
        )
    if changed := (words != table["id"]).sum():
        log.warning("spaces became underscores in %s", counted(changed, "id"))
    rows = vectors.arr.to_struct().struct.unnest().insert_column(0, words)
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(f"{rows.height} {rows.width - 1}\n".encode())
        file.flush()
        rows.write_csv(file, include_header=False, separator=" ", quote_style="never")
