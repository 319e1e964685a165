"""What holds for every command."""

import subprocess
import sys

import pytest

from pipeline import demo
from tests.support.helpers import ROOT, python

pytestmark = pytest.mark.slow

COMMANDS = ["pipeline." + name for name in ("build", "demo", "download", "synthetic")]
COMMANDS += ["pipeline.shards " + name for name in ("stats", "show", "verify", "report")]
COMMANDS += ["trainer." + n for n in ("train", "finetune", "evaluate", "embed", "export", "probe")]
WITHOUT = """
import runpy, sys
absent = sys.argv.pop(1).split()
class Absent:
    def find_spec(name, *_):
        if name in absent:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def without(packages, *command):
    return python("-c", WITHOUT, packages, *command, check=False)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_waits_for_no_heavy_library(command):
    result = without("torch apache_beam polars pyarrow", *command.split(), "--help")
    assert result.returncode == 0 and "Example" in result.stdout, result.stderr


def test_a_mistyped_flag_is_an_error():
    result = python("-m", "trainer.train", "--shards=a", "--output=b", "--step=1", check=False)
    assert result.returncode != 0 and "--step" in result.stderr and result.stdout == ""


def test_the_trainer_needs_no_beam_and_a_missing_extra_gets_one_line(world, shards, tmp_path):
    training = "trainer.train", f"--shards={shards}", f"--output={tmp_path}", "--backbone=tiny"
    assert without("apache_beam polars", *training, "--steps=1").returncode == 0
    building = "pipeline.build", f"--input={world}", f"--output={tmp_path}/more"
    for package, command, extra in (
        ("torch", training, "trainer"),
        ("apache_beam", building, "pipeline"),
    ):
        (line,) = without(package, *command).stderr.splitlines()
        assert line.endswith(f"pip install 'knowledge-clip[{extra}]'")


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("trainer.train --shards={shards} --backbone=tiny --steps=2", "model.safetensors"),
        ("pipeline.build --input={world} --sources=coco", "coco/triplets-00000.tar"),
    ],
)
def test_a_full_disk_gets_one_line_and_the_same_command_then_finishes(
    world, shards, tmp_path, command, file
):
    """A limit on the size of a file fails a write midway, as a full disk does."""
    words = [word.format(world=world, shards=shards) for word in command.split()]
    words = ["-m", *words, f"--output={tmp_path}"]
    limited = ["bash", "-c", 'ulimit -f 200; exec "$@"', "-", sys.executable, *words]
    result = subprocess.run(limited, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert f"{file} cannot be written" in result.stderr.splitlines()[-1]
    assert not list(tmp_path.glob(f"**/{file}"))
    python(*words)
    assert list(tmp_path.glob(f"**/{file}"))


def test_the_demo_replaces_nothing(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SystemExit, match="not empty"):
        demo.main([f"--output={tmp_path}"])
