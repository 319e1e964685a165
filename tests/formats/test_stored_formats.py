"""Every later release reads all that a release has stored. Each zip was made by its release."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from pipeline.shards.__main__ import main as inspect
from schemas import manifest
from schemas.shard_reader import ShardReader
from tests.formats.make import TRAINING, model_outputs
from tests.support.helpers import json_lines, records
from trainer import evaluate, train
from trainer.checkpoint import checkpoints
from trainer.checkpoint.hashed_files import read_tensors

STORED = sorted(Path(__file__).parent.glob("*.zip"))


@pytest.fixture(params=STORED, ids=lambda path: path.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_every_format_has_its_fixture():
    newest = max(manifest.FORMAT_VERSION, checkpoints.FORMAT_VERSION)
    assert [int(path.stem) for path in STORED] == list(range(1, newest + 1))


def contains(decoded, stored):
    """Returns whether `decoded` has every stored value. It may have further fields."""
    if isinstance(stored, dict):
        return all(contains(decoded[name], value) for name, value in stored.items())
    if isinstance(stored, list):
        return len(decoded) == len(stored) and all(map(contains, decoded, stored))
    return decoded == stored


def test_every_record_of_a_build_is_read_as_it_was_stored(stored, capsys):
    inspect(["verify", f"{stored}/shards"])
    expected = {record.pop("key"): record for record in records(stored / "shards", "**/*.tar")}
    decoded = dict(ShardReader(f"{stored}/shards").read(range(len(expected))))
    assert decoded.keys() == expected.keys()
    assert len(decoded) > 40
    for key, (value, members) in decoded.items():
        assert contains(msgspec.to_builtins(value) | {"members": members}, expected[key])
    inspect(["report", f"{stored}/shards", f"--output={stored}/report.html"])
    capsys.readouterr()
    evaluate.main(["links", f"--data={stored}/shards", f"--checkpoint={stored}/run", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert "CLEAN" not in str(result["notes"])
    assert result["items"] == sum(record.get("split") == "test" for record in expected.values())


@pytest.mark.parametrize("name", ["run", "export"])
def test_a_model_gives_the_outputs_that_it_gave(stored, name):
    expected = json.loads((stored / "answers.json").read_text())[name]
    assert model_outputs(stored / name) == pytest.approx(expected, abs=1e-5)


def test_a_stopped_run_resumes_with_its_optimizer_state(stored, capsys):
    shutil.rmtree(stored / "run/checkpoints/step-00000004")
    train.main([f"--shards={stored}/shards", f"--output={stored}/run", *TRAINING])
    assert "Resuming after step 2" in capsys.readouterr().err
    assert [row["step"] for row in json_lines(stored / "run/metrics.jsonl")] == [1, 2, 3, 4]
    folder = checkpoints.latest(f"{stored}/run")
    assert read_tensors(f"{folder}/optimizer.safetensors")["projection/step"] == 4
