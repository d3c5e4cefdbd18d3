"""The command line: parse, call, print. Each command imports what it needs, so that `--help` is quick."""

import gc
import logging
import os
import sys

import typer

from nearkin.cli import asking, fetching, learning, visual
from nearkin.errors import NearkinError
from nearkin.progress import log, printable

app = typer.Typer(
    help="Embeddings from ratings, clicks or links: predictions, recommendations, a map and an API.\n\n"
    "Start with: nearkin demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    learning.demo,
    fetching.download,
    fetching.wiki,
    learning.inspect,
    learning.train,
    learning.evaluate,
    asking.predict,
    asking.recommend,
    asking.similar,
    asking.audience,
    asking.search,
    learning.update,
    visual.map_,
    visual.export,
    visual.serve,
):
    app.command(command.__name__.rstrip("_"))(command)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def main() -> None:
    """Run a command. Whatever the user can mend is told in one line."""
    log.handlers, log.propagate = [_Notices()], False
    log.setLevel(logging.INFO)
    gc.set_threshold(200_000)  # Imports make many objects and no garbage.
    try:
        app(prog_name="nearkin")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (NearkinError, OSError, MemoryError) as error:
        log.error("error: %s", str(error) or "out of memory")
        sys.exit(1)
    finally:
        gc.freeze()  # Or Python sweeps them all as it exits.
        gc.enable()
