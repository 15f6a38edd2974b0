"""What answering needs to know of the processes that share the work."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from mcreason.common.devices import default_device, gpu_problem
from mcreason.common.errors import UserError
from mcreason.common.progress import progress

log = logging.getLogger(__name__)

T = TypeVar("T")
APPEAR_SECONDS = 120.0
"""NFS remembers for up to a minute that a file was not there."""

_working_alone: ContextVar["Group | None"] = ContextVar("working_alone", default=None)
"""The group whose `on_main` this thread is in."""


class Group:
    """One process alone, which any number of threads may use at once.

    Training's `Cluster` makes it several, each of which must make the same calls in the same order.
    """

    rank = 0
    world_size = 1

    def __init__(self) -> None:
        if problem := gpu_problem():
            log.warning("%s", problem)
        self.device = default_device()

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        return [value]

    def wait(self) -> None:
        self.gather(None)

    def wait_for(self, path: Path) -> None:
        """Wait until every process sees the file or folder that the main one has written, and all that is in it."""
        if self.world_size == 1:
            return
        files = self.on_main(lambda: [each for each in (path, *sorted(path.rglob("*"))) if each.exists()])
        deadline = time.monotonic() + APPEAR_SECONDS
        for file in files:
            while not file.exists():
                if time.monotonic() > deadline:
                    raise UserError(
                        f"process {self.rank} does not see {file}, which process 0 wrote. "
                        "The output folder must be on a file system that all nodes share."
                    )
                for folder in reversed(file.parents):
                    with suppress(OSError):
                        os.scandir(folder).close()  # opening a folder makes NFS ask the server whether it has changed
                time.sleep(0.1)
        self.wait()

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` on the main process while the others wait, and give its result to all."""
        assert _working_alone.get() is not self, "the other processes are waiting, and cannot join in"
        token = _working_alone.set(self)
        try:
            result = work() if self.is_main else None
        finally:
            _working_alone.reset(token)
        return self.gather(result)[0]  # type: ignore[return-value]

    def map(
        self, batches: Sequence[list[int]], work: Callable[[list[int]], Sequence[T]], name: str, unit: str = "question"
    ) -> list[T]:
        """Share out batches of indices. Every process gets one result for each index, in order, and no padding.

        Progress counts the indices of all processes, each of which is one `unit`.
        """
        results: dict[int, T] = {}
        with self.progress(desc=name, total=sum(map(len, batches)), unit=unit, leave=False, delay=2) as bar:
            for turn in chunks(batches, self.world_size):
                if self.rank < len(turn):
                    results.update(zip(turn[self.rank], work(turn[self.rank]), strict=True))
                bar.update(sum(map(len, turn)))
        merged = {index: result for part in self.gather(results) for index, result in part.items()}
        return [merged[index] for index in sorted(merged)]

    def progress(self, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
        """Shown by the main process alone."""
        return progress(items, disable=not self.is_main, **options)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
