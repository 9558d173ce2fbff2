"""Running one function over many items: here, in worker processes, or as a Slurm job array."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from nnunet_ext.errors import InputError
from nnunet_ext.hardware import usable_cores

T = TypeVar("T")
EXECUTORS = ("here", "slurm", "local")
DEFAULT_ARRAY_TASKS = 16
DEFAULT_SLURM = {"timeout_min": 24 * 60, "cpus_per_task": 2}


@dataclass(frozen=True)
class Workers:
    """``slurm`` and ``local`` are submitit's executors; ``options`` are its parameters."""

    count: int | None = None
    executor: str = "here"
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise InputError(
                f"unknown executor {self.executor!r}; expected one of {', '.join(EXECUTORS)}."
            )
        if self.executor == "slurm" and not shutil.which("sbatch"):
            raise InputError("--executor slurm needs sbatch, which is not on the PATH.")

    def run(
        self, function: Callable[[T], str | None], items: Sequence[T], logs: Path
    ) -> Iterator[tuple[T, str | None]]:
        """Each item as it ends, with what ``function`` returned or why it failed; None for success.

        ``function`` must store its own results, and do nothing for an item that is done.
        """
        if self.executor != "here" and items:
            yield from self._submit(function, items, logs)
        elif (count := min(self.count or 1, len(items))) > 1:
            yield from _in_processes(function, items, count)
        else:
            yield from ((item, _attempt(function, item)) for item in items)

    def _submit(
        self, function: Callable[[T], str | None], items: Sequence[T], logs: Path
    ) -> Iterator[tuple[T, str | None]]:
        import submitit

        count = min(
            self.count or (DEFAULT_ARRAY_TASKS if self.executor == "slurm" else 1), len(items)
        )
        shares = [items[start::count] for start in range(count)]
        executor = submitit.AutoExecutor(logs, cluster=self.executor)
        try:
            executor.update_parameters(name="nnunet-ext", **DEFAULT_SLURM | dict(self.options))
            jobs = executor.map_array(_attempt_all, [function] * count, shares)
        except (NameError, ValueError, AssertionError, submitit.core.utils.FailedJobError) as error:
            raise InputError(
                f"the job array was refused: {' '.join(str(error).split())[:300]}"
            ) from None
        try:
            for job, share in zip(jobs, shares, strict=True):
                try:
                    problems = job.result()
                except submitit.core.utils.UncompletedJobError:
                    problems = [f"its job ended early; see {job.paths.stderr}."] * len(share)
                yield from zip(share, problems, strict=True)
        finally:
            for job in jobs:
                if not job.done():
                    job.cancel(check=False)


def _attempt(function: Callable[[T], str | None], item: T) -> str | None:
    try:
        return function(item)
    except InputError as error:
        return str(error)
    except Exception as error:  # one item must not stop thousands
        return f"{type(error).__name__}: {error}"


def _attempt_all(function: Callable[[T], str | None], items: Sequence[T]) -> list[str | None]:
    return [_attempt(function, item) for item in items]


def _in_processes(
    function: Callable[[T], str | None], items: Sequence[T], count: int
) -> Iterator[tuple[T, str | None]]:
    from loky import BrokenProcessPool, ProcessPoolExecutor

    threads = {"OMP_NUM_THREADS": str(max(1, usable_cores() // count))}
    pending, alone = list(items), 0
    while pending:
        # When a worker dies, those that were running go one by one, to find the one that killed it.
        batch, width = (pending[:alone], 1) if alone else (pending, count)
        pool = ProcessPoolExecutor(width, env=threads, initializer=end_with_parent)
        done = 0
        try:
            for item, job in zip(
                batch, [pool.submit(_attempt, function, each) for each in batch], strict=True
            ):
                yield item, job.result()
                done += 1
            alone = 0
        except BrokenProcessPool:
            if alone:
                yield batch[done], "its worker process died, perhaps for lack of memory."
                done += 1
            alone = 0 if alone else 2 * count
        finally:
            pool.shutdown(kill_workers=True)
        pending = pending[done:]


def ahead(items: Iterable[T]) -> Iterator[T]:
    """The same items, each made in a thread while the one before it is in use."""
    remaining, end = iter(items), object()
    with ThreadPoolExecutor(1) as thread:
        coming: Future[Any] = thread.submit(next, remaining, end)
        while (item := coming.result()) is not end:
            coming = thread.submit(next, remaining, end)
            yield item


def end_with_parent() -> None:
    """A worker that outlived a killed run would write alongside the run that resumes it."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=(os.getppid(),), daemon=True).start()
