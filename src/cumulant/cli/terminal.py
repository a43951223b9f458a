"""What the command shows, and how it ends: results, warnings, errors and the exit status."""

from __future__ import annotations

import io
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from cumulant.cli.bar import Bar
from cumulant.cli.wording import for_command
from cumulant.present.page import printable
from cumulant.support.errors import WARNINGS
from cumulant.support.progress import listening

_CLOSED_PIPE = 141  # as a shell reports a death by SIGPIPE
_USAGE_HINTS = {
    "extra arg": "Put a formula or a glob in quotes, and a family after --family.",
    r"option:? '?(-o|--out(put)?)\b": "--save writes a model, and > FILE what is printed.",
    r"option:? '?--(sep|separator|delim|delimiter)\b": "The separator is found from the file.",
    "command 'summary'": "`cumulant show` prints a saved model's summary.",
}
_bar = Bar()


def say(text: str) -> None:
    """Print a result on standard output."""
    hide_progress()
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def data_stream() -> TextIO:
    """Standard output for a table or for SQL. Unless it is a terminal it is UTF-8, as a file is."""
    hide_progress()
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")
    return sys.stdout


def tell(text: str) -> None:
    """Print a remark on standard error. Names from the data cannot drive the terminal."""
    plain = "\n".join(map(printable, text.split("\n")))
    with _bar.lifted():
        print(plain, file=sys.stderr, flush=True)


def hide_progress() -> None:
    _bar.close()


def run(command: Callable[[], int | None]) -> int:
    """The command's exit status. Whatever goes wrong is one message, and no traceback."""
    _prepare_streams()
    with _stopping() as signals:
        try:
            with _plain_warnings(), _bar.showing(), listening(_bar.update):
                status = command() or 0
            sys.stdout.flush()
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            status = 1 if signals else _failure(error)
        if signals:  # libraries turn an interruption into errors of their own
            tell("Interrupted.")
            return 128 + signals[0]
    return status


def _prepare_streams() -> None:
    """A stream may have been closed by the caller, or be unable to spell a column's name."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _failure(error: BaseException) -> int:
    if os.environ.get("CUMULANT_TRACEBACK"):
        raise error
    try:
        sys.stdout.flush()
    except OSError:  # or Python would complain of the same as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    # Typer and Rich answer a closed pipe with SystemExit.
    if isinstance(error, BrokenPipeError) or isinstance(error.__context__, BrokenPipeError):
        return _CLOSED_PIPE
    with suppress(OSError):
        tell(f"Error: {_message(error)}")
    return int(getattr(error, "exit_code", 1))


def _message(error: BaseException) -> str:
    if isinstance(error.__cause__, EOFError) and not str(error):  # Typer takes it for Ctrl-D
        error = error.__cause__
    if hasattr(error, "format_message"):  # of usage; the class depends on Typer's version
        path = getattr(getattr(error, "ctx", None), "command_path", "cumulant")
        problem = error.format_message()
        hint = "".join(f"{text} " for cue, text in _USAGE_HINTS.items() if re.search(cue, problem))
        return f"{problem}\n{hint}See '{path} --help'."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}".strip()
    if isinstance(error, (ValueError, TypeError, OSError, ImportError)):
        return for_command(str(error))
    return (
        f"{type(error).__name__}: {error}\nThis is a fault in cumulant. To see where it lies, run "
        "the command again with CUMULANT_TRACEBACK=1."
    )


@contextmanager
def _plain_warnings() -> Iterator[None]:
    shown: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *where: object) -> None:
        if (text := f"{category.__name__}: {for_command(str(message))}") not in shown:
            shown.add(text)
            tell(text)

    with warnings.catch_warnings():
        for category in WARNINGS.values():
            warnings.simplefilter("always", category)
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextmanager
def _stopping() -> Iterator[list[int]]:
    """Ctrl-C or `kill` unwinds the stack, so that no scratch file stays. A second ends at once."""
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt

    on_main = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, stop)
        for number in (signal.SIGINT, signal.SIGTERM)
        if on_main and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
