"""What the commands print."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnunet_ext.reporting.key_figures import summary_lines


def say(line: str) -> None:
    try:
        print(line, flush=True)
    except BrokenPipeError:  # a reader that has seen enough must not end the work
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def showing_log() -> Iterator[None]:
    """Print what the library logs, such as the columns of a table that it did not use."""
    log, handler = logging.getLogger("nnunet_ext"), logging.StreamHandler(sys.stdout)
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal, and a line per quarter in a log."""
    if not sys.stdout.isatty():
        done = 0.0

        def log(share: float) -> None:
            nonlocal done
            before, done = done, done + share
            if int(4 * before + 1e-6) < int(4 * done + 1e-6) <= 4:
                say(f"{title}: {min(done, 1):.0%}")

        yield log
        return
    from rich.progress import Progress

    with Progress(transient=True) as bar:
        task = bar.add_task(title, total=1)
        yield lambda share: bar.advance(task, share)


def show_result(metrics: Mapping[str, Any], report: Path) -> None:
    for note in metrics["notes"]:
        say(note)
    for line in summary_lines(metrics):
        say(line)
    say(f"Quality: {metrics['quality']}")
    for finding in metrics["quality_findings"]:
        say(f"  - {finding['reason']}")
    say(f"Report: {report}")
