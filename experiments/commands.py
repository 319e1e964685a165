"""Runs the product's commands for an experiment, as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any


def samples_folder() -> Path:
    """Returns the folder of real samples, whose layout docs/performance.md gives."""
    if folder := os.environ.get("KCLIP_REAL_DATA"):
        return Path(folder).resolve()
    raise SystemExit("set KCLIP_REAL_DATA to the folder of real samples")


def run(module: str, *flags: object) -> str:
    """Runs `python -m module flags` and returns its stdout. Its duration goes to stderr."""
    start = time.perf_counter()
    command = [sys.executable, "-m", module, *map(str, flags)]
    output = subprocess.check_output(command, text=True)
    print(f"{module} took {(time.perf_counter() - start) / 60:.1f} min.", file=sys.stderr)
    return output


def evaluate(task: str, *flags: object) -> dict[str, Any]:
    """Returns the JSON result of trainer.evaluate."""
    return json.loads(run("trainer.evaluate", task, *flags, "--json"))


def print_header(*headings: str) -> None:
    """Starts a Markdown table."""
    print()
    print_row(*headings)
    print("|---" * len(headings) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
