"""The side files of MovieLens 100K, 1M, 10M and the CSV releases, which have layouts of their own."""

import polars as pl

from nearkin.data import Catalogue, Feature
from nearkin.readers.streams import File, blocks, plain_name
from nearkin.readers.tables.delimited import cut

# Each layout's ratings, films and users.
LAYOUTS = [
    ("u.data", "u.item", "u.user"),
    ("ratings.dat", "movies.dat", "users.dat"),
    ("ratings.csv", "movies.csv", ""),
]
_GENRES = (  # noqa: SIM905
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror "
    "Musical Mystery Romance Sci-Fi Thriller War Western"
).split()
_OCCUPATIONS = (  # noqa: SIM905
    "other,academic/educator,artist,clerical/admin,college/grad student,customer service,doctor/health care,"
    "executive/managerial,farmer,homemaker,K-12 student,lawyer,programmer,retired,sales/marketing,scientist,"
    "self-employed,technician/engineer,tradesman/craftsman,unemployed,writer"
).split(",")
_AGES = {56: "56+", 50: "50-55", 45: "45-49", 35: "35-44", 25: "25-34", 18: "18-24", 0: "under 18"}
_SIDE_FILES = {
    "u.item": ("|", ["id", "title", "released", "video", "url", *_GENRES]),
    "u.user": ("|", ["id", "age", "gender", "occupation", "zip"]),
    "movies.dat": ("::", ["id", "title", "genres"]),
    "users.dat": ("::", ["id", "gender", "age", "occupation", "zip"]),
    "movies.csv": (",", ["id", "title", "genres"]),
}


def side_file(file: File) -> Catalogue | None:
    """The films or users in a file, if its name and its first line are those of a MovieLens release."""
    name = str(plain_name(file))
    if name not in _SIDE_FILES:
        return None
    separator, columns = _SIDE_FILES[name]
    first = next(blocks(file, "latin-1", 1), b"").decode().partition("\n")[0].split(separator)
    headed = name == "movies.csv"
    if first != ["movieId", "title", "genres"] if headed else len(first) != len(columns) or not first[0].isdigit():
        return None
    frames = list(cut(str(file), blocks(file, "latin-1"), separator, int(headed), len(columns)))
    if not frames:
        return None
    rows = pl.concat(frames).select(pl.nth(at).str.strip_chars().alias(n) for at, n in enumerate(columns, 1))
    rows = rows.drop_nulls("id").unique("id", keep="last", maintain_order=True)
    return _films(rows) if "title" in rows else _people(rows)


def _films(rows: pl.DataFrame) -> Catalogue:
    if "genres" in rows:
        genres = pl.col("genres").str.split("|")
    else:
        genres = pl.concat_list(pl.when(pl.col(name) == "1").then(pl.lit(name)) for name in _GENRES[1:])
    table = rows.select(
        "id",
        pl.col("title").str.normalize("NFC"),
        genres=genres.list.filter(pl.element() != "(no genres listed)"),
        year=pl.col("title").str.extract(r"\((\d{4})[^()]*\)[^\d]*$").cast(pl.Float64),
    )
    return Catalogue(table, (Feature("genres", "tags"), Feature("title", "text"), Feature("year", "number")), "movie")


def _people(rows: pl.DataFrame) -> Catalogue:
    """Ages fall into the bands of the 1M release, so that their cross with gender stays small."""
    years = pl.col("age").cast(pl.Int32, strict=False)
    table = rows.select(
        "id",
        "gender",
        age=pl.coalesce(pl.when(years >= start).then(pl.lit(band)) for start, band in _AGES.items()),
        occupation=pl.col("occupation").replace({str(code): name for code, name in enumerate(_OCCUPATIONS)}),
    )
    return Catalogue(
        table, (Feature("occupation", "category"), Feature("age_gender", "cross", ("age", "gender"))), "user"
    )
