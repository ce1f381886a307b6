"""Keeping every core busy: one image on each, while other threads prepare the next."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count  # type: ignore[import-untyped]

CORES: int = cpu_count(only_physical_cores=True)  # within a container's quota and the process's affinity
SCANS_AT_ONCE = 4

Item = TypeVar("Item")
Result = TypeVar("Result")

_cores = ThreadPoolExecutor(CORES, thread_name_prefix="core")


def on_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Queues behind every other caller's items, so `work` must not wait for any."""
    return list(_cores.map(work, items))


def together(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For work that spends most of its time waiting in `on_cores`."""
    if len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(SCANS_AT_ONCE) as pool:
        return list(pool.map(work, items))
