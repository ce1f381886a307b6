"""Progress bars, on stderr so that a command's results stay apart from them."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")


def bars(*more_columns: str) -> progress.Progress:
    columns = (progress.BarColumn(), progress.TimeRemainingColumn(elapsed_when_finished=True))
    return progress.Progress("{task.description:24}", *columns, *more_columns, console=Console(stderr=True))


def track(items: Sequence[T], description: str) -> Iterable[T]:
    with bars() as shown:
        yield from shown.track(items, description=description)


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
