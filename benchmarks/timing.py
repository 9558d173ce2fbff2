"""Timing whole processes, with the peak memory of each process tree."""

import contextlib
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

SCRIPTS = Path(sysconfig.get_path("scripts"))


@dataclass
class Run:
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def timed(name, *arguments, expect=0, variables=None):
    """Run an installed command, or ``python``, on an otherwise idle machine."""
    program = sys.executable if name == "python" else SCRIPTS / name
    with tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [program, *map(str, arguments)],
            stdout=log,
            stderr=log,
            env=os.environ | (variables or {}),
        )
        while True:
            with contextlib.suppress(psutil.Error):
                peak = max(
                    peak, sum(p.memory_info().rss for p in [process, *process.children(True)])
                )
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                code = process.wait(0.1)
                break
        seconds = time.perf_counter() - start
        if code != expect:
            log.seek(0)
            raise SystemExit(f"{name} exited with {code}:\n{log.read()[-2000:]}")
    return Run(seconds, peak / 2**20)


def report(job, ours, peer=None, *, scale=1.0, note=""):
    """``scale`` multiplies the peer's time where it was given only a part of the job."""
    ratio = (
        f"; peer {peer}"
        + f" x {scale:g}" * (scale != 1)
        + f"; {peer.seconds * scale / ours.seconds:.1f}x"
        if peer
        else ""
    )
    print(f"{job}: {ours}{ratio}{'; ' * bool(note)}{note}", flush=True)
