"""The commands that ask a saved model."""

import gc
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import nearkin as nk
from nearkin.cli.options import ClusterAddress, Listing, Output, Saved, assignments, connected, grouped
from nearkin.errors import InputError

Item = Annotated[str | None, Argument(help="An id, or a title in any letter case, with or without its year.")]
Everything = Annotated[bool, Option("--all", help="A list for each.")]
Among = Annotated[Literal["items", "users", "links"], Option(help="Which side to look in.")]


def _one_of(**given: Any) -> None:
    if sum(value not in (None, False) for value in given.values()) != 1:
        raise InputError(f"give either {' or '.join(given)}")


def _open(model: Path, out: Output) -> "nk.Model":
    gc.disable()  # A question is soon answered, and one sweep of the imports' objects would add a tenth.
    from nearkin.cli.printing import check

    check(out)
    return nk.load(model)


def _emit(query: str | None, found: Any, out: Output, explain: bool = False) -> None:
    from nearkin.cli.printing import as_rows, emit

    emit(found if query is None else as_rows(query, found, explain), out)


@grouped
def predict(
    model: Saved,
    pairs: Annotated[Path, Argument(help="A table of users and items.")],
    *,
    user_col: Annotated[str | None, Option(metavar="COL", help="A name, or a position from 1.")] = None,
    item_col: Annotated[str | None, Option(metavar="COL", help="A name, or a position from 1.")] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
    ] = None,
    encoding: Annotated[str | None, Option(help="The text's encoding.")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None,
    out: Output,
) -> None:
    """Predict the rating of each pair, in the order given."""
    from nearkin.readers.datasets import read_pairs

    loaded = _open(model, out)
    rows = read_pairs(pairs, user_col, item_col, kind=loaded.kind, header=header, encoding=encoding, sheet=sheet)
    _emit(None, rows.with_columns(prediction=loaded.predict(rows["user"], rows["item"])), out)


@grouped
def recommend(
    model: Saved,
    more: Annotated[list[str] | None, Argument(hidden=True, metavar="ITEM")] = None,
    *,
    user: Annotated[str | None, Option(metavar="ID", help="A user's id.")] = None,
    liked: Annotated[list[str] | None, Option(metavar="ITEM...", help="Ids or titles that someone likes.")] = None,
    rated: Annotated[list[str] | None, Option(metavar="ITEM=RATING", help="An item and its rating.")] = None,
    profile: Annotated[list[str] | None, Option(metavar="COL=VALUE", help="A feature of a new user.")] = None,
    everyone: Everything = False,
    cluster: ClusterAddress = None,
    listing: Listing,
    out: Output,
) -> None:
    """Recommend items: to a user, to a newcomer, or to all."""
    if more and not liked:
        raise InputError(f"{more[0]!r} follows no option; write --user ID or --liked ITEM...")
    described = liked or rated or profile or user
    _one_of(**{"--user, --liked, --rated, --profile": described, "--all": everyone})
    if cluster and not everyone:
        raise InputError("--cluster goes with --all")
    loaded = _open(model, out)
    if everyone:
        from nearkin.parallel import LOCAL

        with connected(cluster) as workers:
            return _emit(None, loaded.recommend_all(workers=workers or LOCAL, **vars(listing)), out)
    liked, ratings = [*(liked or ()), *(more or ())], assignments(rated, "--rated")
    hits = loaded.recommend(
        user, liked=liked or None, rated=ratings, profile=assignments(profile, "--profile"), **vars(listing)
    )
    return _emit(user or ", ".join([*liked, *ratings, *(profile or ())]), hits, out, listing.explain)


@grouped
def similar(
    model: Saved,
    item: Item = None,
    *,
    everything: Everything = False,
    among: Among = "items",
    feature: Annotated[list[str] | None, Option(metavar="COL=VALUE", help="A feature of a new item.")] = None,
    link: Annotated[list[str] | None, Option(help="A link of a new item.")] = None,
    listing: Listing,
    out: Output,
) -> None:
    """List the nearest neighbours of an item, a user or a link."""
    _one_of(**{"an ITEM": item, "--feature, --link": feature or link, "--all": everything})
    loaded = _open(model, out)
    if everything:
        return _emit(None, loaded.similar_all(among=among, **vars(listing)), out)
    hits = loaded.similar(item, among=among, features=assignments(feature, "--feature"), links=link, **vars(listing))
    return _emit(item or "new", hits, out, listing.explain)


@grouped
def audience(model: Saved, item: Item = None, *, everything: Everything = False, listing: Listing, out: Output) -> None:
    """List who would like an item. In a link graph: the links that a page lacks."""
    _one_of(**{"an ITEM": item, "--all": everything})
    loaded = _open(model, out)
    found = loaded.audience_all(**vars(listing)) if everything else loaded.audience(item, **vars(listing))
    _emit(item, found, out, listing.explain)


@grouped
def search(
    model: Saved,
    text: Annotated[str, Argument(help="Part of a title.")],
    *,
    k: Annotated[int, Option("-k", "--k", help="How many matches at most.")] = 10,
    among: Among = "items",
    out: Output,
) -> None:
    """Find ids by title. The score is the number of pairs."""
    _emit(text, _open(model, out).search(text, k, among=among), out)
