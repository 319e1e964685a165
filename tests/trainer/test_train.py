import shutil
import signal
import subprocess
import sys
import time
from importlib.metadata import packages_distributions

import pytest
import torch

from schemas.errors import UserError
from tests.support.helpers import (
    ROOT,
    build,
    edit_json,
    json_lines,
    python,
    refusal,
    torchrun,
    write,
)
from tests.support.reference import noise
from tests.support.runs import flags, last_weights, losses
from trainer import train
from trainer.checkpoint import checkpoints
from trainer.inference.encoding import encode_queries
from trainer.inference.ranking import ranks
from trainer.model.queries import Query

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(shards, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    python("trainer/train.py", *flags(shards, output), "--save-every=10")
    return output


def test_the_tiny_model_learns_what_it_has_not_seen(world, tmp_path):
    shards = build(world, tmp_path / "shards", "--sources", "conceptnet", "--held-out=0.2")
    result = torchrun("trainer/train.py", *flags(shards, tmp_path, steps=400))
    assert "triplets/s" in result.stderr and "g2e" in result.stderr
    rows = json_lines(tmp_path / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(1, 401))
    for name in ("e2e", "e2r", "g2e"):
        assert sum(row[name] for row in rows[-20:]) < 0.7 * sum(row[name] for row in rows[:20])
    held_out = json_lines(tmp_path / "held_out.jsonl")
    before, after = (row for row in held_out if row["source"] == "conceptnet")
    assert before["relation_accuracy"] < 0.35 and after["relation_accuracy"] > 0.8
    assert after["tail_mrr"] > 2 * before["tail_mrr"]
    assert f"{after['relation_accuracy']:.3f}" in result.stdout.splitlines()[-1]


def test_a_checkpoint_is_plain_data_and_loads_in_a_fresh_process(run, shards, tmp_path):
    kept = sorted(path.name for path in (run / "checkpoints").iterdir())
    assert kept == ["step-00000020", "step-00000030"]
    folder = run / "checkpoints" / kept[-1]
    assert {path.suffix for path in folder.iterdir()} == {".safetensors", ".json", ".parquet"}
    name = "trained_pictures.parquet"
    assert (folder / name).read_bytes() == (shards / name).read_bytes()
    script = (
        "import sys\n"
        "from trainer.checkpoint.checkpoints import load_model\n"
        "from trainer.inference.encoding import encode_queries, Query\n"
        "def refuse(event, _):\n"
        "    assert event != 'pickle.find_class'\n"
        "sys.addaudithook(refuse)\n"
        "print(encode_queries(load_model(sys.argv[1]), [Query('a dog', 'is a')]).tolist())\n"
    )
    model = checkpoints.load_model(str(folder))
    assert not model.equals_clip()
    assert python("-c", script, run).stdout.strip() == str(
        encode_queries(model, [Query("a dog", "is a")]).tolist()
    )
    assert encode_queries(model, [Query(noise(0))]).isfinite().all()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_run_resumes_to_the_same_bits(run, shards, tmp_path, stop):
    command = ["trainer/train.py", *flags(shards, tmp_path), "--save-every=4"]
    with subprocess.Popen([sys.executable, *command], cwd=ROOT) as process:
        while not (tmp_path / "checkpoints/step-00000008").exists() and process.poll() is None:
            time.sleep(0.001)  # so the signal comes during a save
        process.send_signal(stop)
    assert process.returncode != 0
    assert "Resuming after step" in python(*command).stderr
    torch.testing.assert_close(last_weights(tmp_path), last_weights(run), rtol=0, atol=0)
    assert losses(tmp_path) == losses(run)


def test_other_ranks_and_workers_go_on_with_the_same_samples(shards, tmp_path):
    more = ["--drop-path=0", "--save-every=3", "--precision=fp32"]
    train.main([*flags(shards, tmp_path / "one", steps=6), *more])
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    shutil.rmtree(tmp_path / "two/checkpoints/step-00000006")
    command = [*flags(shards, tmp_path / "two", steps=6), *more, "--workers=2"]
    torchrun("trainer/train.py", *command, ranks=2, env={"CUDA_VISIBLE_DEVICES": ""}, timeout=200)
    one, two = (torch.tensor(losses(tmp_path / name)) for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=1e-3, atol=1e-4)


def test_another_run_in_the_same_folder_is_refused(run, world, shards, tmp_path, capsys):
    before = losses(run)
    assert "--seed was 0 and is now 1" in refusal(train.main, [*flags(shards, run), "--seed=1"])
    other = build(world, tmp_path, "--sources", "conceptnet")
    assert "--shards was" in refusal(train.main, flags(other, run))
    train.main(flags(shards, run))
    assert "has finished" in capsys.readouterr().err and losses(run) == before


def test_one_part_alone_trains_and_the_log_says_so(world, tmp_path, capsys):
    for source, absent in (("conceptnet", "no pairs"), ("cc3m", "no graph")):
        shards = build(world, tmp_path / source, "--sources", source)
        train.main(flags(shards, shards / "run", steps=2))
        assert absent in capsys.readouterr().err
        assert [row[4] == 0 for row in losses(shards / "run")] == [source == "cc3m"] * 2


def test_the_cpu_recipe_leaves_the_towers_and_unseen_images_alone(world, tmp_path, run):
    shards = build(world, tmp_path / "shards", "--sources", "conceptnet", "--held-out=0.2")
    recipe = "--freeze=both", "--fusion=small"
    train.main([*flags(shards, tmp_path, steps=60), *recipe])
    model = checkpoints.load_model(str(tmp_path))
    assert model.projection[0].any() and not model.projection[1].any()
    before, after = json_lines(tmp_path / "held_out.jsonl")
    assert after["relation_accuracy"] > before["relation_accuracy"]
    command = [*flags(shards, tmp_path / "more"), *recipe, f"--checkpoint={run}"]
    assert "has the full fusion" in refusal(train.main, command)
    command = [*flags(shards, tmp_path / "more"), "--fusion=full", f"--checkpoint={tmp_path}"]
    assert "has the small fusion" in refusal(train.main, command)


def test_a_diverged_run_stops_and_saves_nothing_broken(shards, tmp_path):
    command = [*flags(shards, tmp_path), "--new-lr=1e30", "--tower-lr=1e30", "--save-every=1"]
    assert "not finite" in refusal(train.main, command)
    assert all(weight.isfinite().all() for weight in last_weights(tmp_path).values())
    assert losses(tmp_path)[-1][1] is None


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--batch-size=30", "multiple of 4"), ("--steps=0", "--steps"), ("--shards=none", "manifest")],
)
def test_a_bad_setting_is_named(shards, tmp_path, flag, cause):
    assert cause in refusal(train.main, [*flags(shards, tmp_path), flag])


def test_a_damaged_or_newer_checkpoint_is_named(run, tmp_path):
    with pytest.raises(UserError, match="holds no checkpoint"):
        checkpoints.load_model(str(tmp_path))
    folder = shutil.copytree(checkpoints.latest(str(run)), tmp_path / "copy")
    write(folder / "model.safetensors", (folder / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(UserError, match="safetensors cannot be read"):
        checkpoints.load_model(str(folder))
    edit_json(folder / "checkpoint.json", lambda about: about.update(format_version=99))
    with pytest.raises(UserError, match="Upgrade"):
        checkpoints.load_model(str(folder))


def test_no_module_hides_another_when_torchrun_puts_the_folder_first():
    ours = {path.stem for path in (ROOT / "trainer").iterdir()} - {"__init__", "__pycache__"}
    assert not ours & {*sys.stdlib_module_names, *packages_distributions()}


def test_ties_take_the_middle_rank():
    scores = torch.tensor([[1.0, 1, 1, 1, 1], [3, 2, 2, 9, 0], [torch.nan, 1, 1, 1, 1]])
    right = torch.tensor([[1, 0, 0, 0, 0], [0, 1, 0, 0, 1], [1, 0, 0, 0, 0]]).bool()
    assert ranks(scores, right).tolist() == [3, 3.5, 5]
    assert ranks(scores, right, rivals=scores < 5).tolist() == [3, 2.5, 5]
