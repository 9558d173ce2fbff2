"""Running one function over many items: here, in worker processes, or as a Slurm job array."""

import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnunet_ext.errors import InputError
from nnunet_ext.hardware import tune_cpu, usable_cores

EXECUTORS = ("here", "slurm", "local")
DEFAULT_ARRAY_TASKS = 16
DEFAULT_SLURM = {"timeout_min": 24 * 60, "cpus_per_task": 2}
QUEUE_POLL_S = 5.0
RESULT_GRACE_S = 15.0  # a shared file system may show a finished task's result late


class Crash(str):
    """Why an item failed, where the fault is not in its input: a bug, a full disk, a lost job."""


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
        if self.count is not None and self.count < 1:
            raise InputError(f"the number of workers is {self.count}; expected 1 or more.")
        if self.options and self.executor == "here":
            raise InputError("--slurm takes KEY=VALUE, and goes with --executor slurm.")
        if self.executor == "slurm" and not shutil.which("sbatch"):
            raise InputError("--executor slurm needs sbatch, which is not on the PATH.")

    @classmethod
    def of(cls, given: "Workers | int | None") -> "Workers":
        return given if isinstance(given, Workers) else cls(given)

    def run[T](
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

    def _submit[T](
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
                lost = Crash(f"its job ended early; see {job.paths.stderr}.")
                problems: Sequence[str | None] = [lost] * len(share)
                with suppress(submitit.core.utils.UncompletedJobError):
                    if self.executor != "slurm" or _leaves_a_result(job):
                        problems = job.result()
                yield from zip(share, problems, strict=True)
        finally:
            for job in jobs:
                if not job.paths.result_pickle.exists():
                    job.cancel(check=False)


def _leaves_a_result(job: Any) -> bool:
    """Wait for a Slurm task. submitit asks ``sacct`` alone, which needs Slurm's accounting."""
    queued_at = asked_at = time.monotonic()
    while not job.paths.result_pickle.exists():
        time.sleep(min(0.5, QUEUE_POLL_S))
        if time.monotonic() - asked_at >= QUEUE_POLL_S:
            asked_at = time.monotonic()
            if _may_be_queued(job.job_id) if shutil.which("squeue") else not job.done():
                queued_at = asked_at
            elif asked_at - queued_at > RESULT_GRACE_S:
                return False
    return True


def _may_be_queued(job_id: str) -> bool:
    answer = subprocess.run(["squeue", "-h", "-j", job_id], capture_output=True, text=True)
    if answer.returncode:  # a busy controller is no proof that the task has ended
        return "invalid job id" not in answer.stderr.lower()
    return bool(answer.stdout.strip())


def _attempt[T](function: Callable[[T], str | None], item: T) -> str | None:
    try:
        return function(item)
    except InputError as error:
        return str(error)
    except Exception as error:  # one item must not stop thousands
        return Crash(f"{type(error).__name__}: {error}")


def _attempt_all[T](function: Callable[[T], str | None], items: Sequence[T]) -> list[str | None]:
    tune_cpu()
    return [_attempt(function, item) for item in items]


def _in_processes[T](
    function: Callable[[T], str | None], items: Sequence[T], count: int
) -> Iterator[tuple[T, str | None]]:
    from loky import BrokenProcessPool, ProcessPoolExecutor

    threads = {"OMP_NUM_THREADS": str(max(1, usable_cores() // count))}
    pending, alone = list(items), 0
    while pending:
        # When a worker dies, those that were running go one by one, to find the one that killed it.
        batch, width = (pending[:alone], 1) if alone else (pending, count)
        pool = ProcessPoolExecutor(width, env=threads, initializer=start_worker)
        done = 0
        try:
            with deaf_workers():
                futures = [pool.submit(_attempt, function, each) for each in batch]
            for item, job in zip(batch, futures, strict=True):
                yield item, job.result()
                done += 1
            alone = 0
        except BrokenProcessPool:
            if alone:
                yield batch[done], Crash("its worker process died, perhaps for lack of memory.")
                done += 1
            alone = 0 if alone else 2 * count
        finally:
            pool.shutdown(kill_workers=True)
        pending = pending[done:]


def ahead[T](items: Iterable[T]) -> Iterator[T]:
    """The same items, each made in a thread while the one before it is in use."""
    remaining, end = iter(items), object()
    with ThreadPoolExecutor(1) as thread:
        coming: Future[Any] = thread.submit(next, remaining, end)
        while (item := coming.result()) is not end:
            coming = thread.submit(next, remaining, end)
            yield item


@contextmanager
def deaf_workers() -> Iterator[None]:
    """Processes started inside never get Ctrl-C, even while they start: their parent ends them."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # or the first worker starts it, which lifts the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_worker() -> None:
    tune_cpu()
    end_with_parent()


def end_with_parent() -> None:
    """A worker that outlived a killed run would write alongside the run that resumes it."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, with no traceback
    threading.Thread(target=watch, args=(os.getppid(),), daemon=True).start()
