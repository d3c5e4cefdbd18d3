"""Delimited text and workbooks: grids of text cells, in which the table has to be found."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from nearkin.data.columns import DECIMAL_COMMA, DECIMAL_POINT
from nearkin.errors import InputError
from nearkin.readers.names import stem
from nearkin.readers.streams import File, blocks, opened
from nearkin.readers.tables.delimited import cut, find_separator, first_rows
from nearkin.readers.tables.header import COMMENT, Rows, find_header, is_comment
from nearkin.readers.tables.table import LINE, Format, Table, distinct, unreadable
from nearkin.wording import counted, listed


def text(file: File, format: Format) -> Table:
    start = next(blocks(file, format.encoding, 1 << 17), b"").decode()
    separator = find_separator(start)
    rows, lines = first_rows(start, separator)

    def frames(first: int, width: int) -> Iterator[pl.DataFrame]:
        return cut(str(file), blocks(file, format.encoding), separator, lines[first], width)

    table = _grid(str(file), rows, frames, format, "line")
    return replace(table, decimal=table.decimal or (None if separator == ";" else "."))


def workbook(file: File, format: Format) -> Table:
    import fastexcel

    try:
        with opened(file) as stream:
            book = fastexcel.read_excel(stream.read())
        names = [name for name in book.sheet_names if stem(name, format.topic)]
        names = names or [name for name in book.sheet_names if name == format.sheet] or book.sheet_names
        sheets = {n: book.load_sheet(n, header_row=None, skip_rows=0, dtypes="string").to_polars() for n in names}
    except fastexcel.FastExcelError as error:
        raise unreadable(file, error) from None
    names = [name for name, sheet in sheets.items() if min(sheet.shape) > 1] or names[:1]
    if len(names) > 1:
        raise InputError(f"{file} has tables on the sheets {listed(names)}; choose one with --sheet")
    sheet = sheets[names[0]]
    sheet = sheet.select(column for column in sheet if column.count())
    rows = [[(cell or "").strip() for cell in row] for row in sheet.head(1000).rows()]

    def frames(start: int, width: int) -> Iterator[pl.DataFrame]:
        yield sheet.with_row_index(LINE, 1)[start:]

    table = _grid(str(file), rows, frames, format, "row")
    notes = (f"{file}: read the sheet {names[0]!r}",) if len(book.sheet_names) > 1 else ()
    return replace(table, decimal=table.decimal or ".", notes=notes + table.notes)


def _grid(
    name: str, rows: Rows, frames: Callable[[int, int], Iterator[pl.DataFrame]], format: Format, unit: str
) -> Table:
    """A table of text cells, from its first rows and a way to get them all, given a start and a width."""
    if not any(map(any, rows)):
        raise InputError(f"{name} is empty; export it again")
    header = find_header(rows, format.wanted, format.header, expected=bool(format.topic))
    body = [row for row in rows[header.start :] if any(row) and not is_comment(row[0])]
    widths = Counter(map(len, body))
    columns = distinct(header.names or [""] * max(widths, key=widths.__getitem__, default=1))

    def batches(wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame(schema={LINE: pl.UInt32} | dict.fromkeys(wanted, pl.String))
        for frame in frames(header.start, len(columns)):
            frame.columns = [LINE, *columns]
            if frame[columns[-1]].has_nulls():
                is_empty = ~pl.any_horizontal(pl.exclude(LINE).str.contains(r"\S").fill_null(False))
                is_remark = pl.nth(1).str.contains(f"^({COMMENT})") & pl.nth(-1).is_null()
                frame = frame.remove(is_empty | is_remark)
            if header.names and (frame[columns[0]] == header.names[0]).any():  # Files joined end to end.
                frame = frame.remove(*(pl.nth(at) == name for at, name in enumerate(header.names, 1) if name))
            yield frame[[LINE, *wanted]]

    above = sum(map(any, rows[: header.start - (header.names is not None)]))
    notes = (f"{name}: skipped {counted(above, unit)} of titles or comments above the table",) if above else ()
    cells = pl.Series([cell for row in rows for cell in row])
    marks = (mark for mark, form in ((".", DECIMAL_POINT), (",", DECIMAL_COMMA)) if cells.str.contains(form).any())
    first = [dict(zip(columns, row, strict=False)) for row in body[:100] if row != header.names]
    head = pl.DataFrame(first, dict.fromkeys(columns, pl.String)).with_columns(pl.all().replace("", None))
    return Table(name, columns, batches, unit, header, next(marks, None), notes, head)
