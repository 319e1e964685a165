"""Runs a whole command, and measures it from outside."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float  # resident, of the largest process
    output: str


def real_data() -> Path:
    if "KCLIP_REAL_DATA" not in os.environ:
        raise SystemExit(
            "set KCLIP_REAL_DATA to the folder of real samples: see docs/performance.md"
        )
    return Path(os.environ["KCLIP_REAL_DATA"]).resolve()


def measure(command: Sequence[object]) -> Measured:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Measured(round(seconds, 2), round(cpu, 2), round(peak / 1e9, 2), output)


def best_of(
    repeats: int, *commands: Sequence[object], run: Callable[..., Measured] = measure
) -> list[Measured]:
    """In turns, and the best of each, since a shared machine only ever adds time."""
    rounds = [list(map(run, commands)) for _ in range(repeats)]
    return [min(runs) for runs in zip(*rounds, strict=True)]
