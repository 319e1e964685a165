"""Make small synthetic data sets, build shards and train: offline, on a CPU, in about two minutes.

It needs the extras pipeline and trainer. Example:

    python -m pipeline.demo --output out/demo
"""

import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from schemas.errors import exit_on_user_error, require
from schemas.runtime.cli import parse
from schemas.runtime.console import say


def commands(output: Path) -> list[list[str]]:
    """Returns the demo's commands, as a user would type them after `python -m`."""
    data, shards, run = (str(output / name) for name in ("data", "shards", "run"))
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "-m"]
    build_flags = ["--held-out", "0.2", "--triplets-per-node", "3"]
    train_flags = ["--backbone", "tiny", "--steps", "500", "--batch-size", "64"]
    return [
        ["pipeline.synthetic", "--output", data],
        ["pipeline.build", "--input", data, "--output", shards, *build_flags],
        ["pipeline.shards", "verify", shards],
        ["pipeline.shards", "report", shards, "--output", str(output / "report.html")],
        [*torchrun, "trainer.train", "--shards", shards, "--output", run, *train_flags],
    ]


def demo(output: Path = Path("out/demo")) -> None:
    """Prints and runs each command in turn, and stops at the first that fails.

    Args:
        output: A new or empty folder, for the data, the shards, a report and the model.
    """
    for package in ("apache_beam", "open_clip"):  # name a missing extra before any work is done
        if find_spec(package) is None:
            raise ModuleNotFoundError(name=package)
    require(not any(output.glob("*")), f"{output} is not empty. Choose another --output.")
    for command in commands(output):
        say(f"\n$ python -m {shlex.join(command)}")
        if status := subprocess.run([sys.executable, "-m", *command]).returncode:
            sys.exit(status)


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        parse(demo, argv, __doc__)


if __name__ == "__main__":
    main()
