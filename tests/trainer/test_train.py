"""The pre-training command on one rank. engine/test_cluster.py has the runs on several."""

import shutil
import signal
import subprocess
import sys
import time
from importlib.metadata import packages_distributions
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from schemas.errors import UserError
from tests.support.helpers import (
    ROOT,
    build,
    edit_json,
    json_lines,
    python,
    refusal,
    write,
)
from tests.support.reference import noise
from tests.support.runs import flags, last_weights, losses
from trainer import train
from trainer.checkpoint import checkpoints
from trainer.inference.encoding import encode_queries
from trainer.model.queries import Query


def short_run(shards, output):
    return [*flags(shards, output, steps=16), "--save-every=4"]


@pytest.fixture(scope="module")
def run(shards, tmp_path_factory):
    """A finished run that was never stopped."""
    output = tmp_path_factory.mktemp("run")
    train.main(short_run(shards, output))
    return output


@pytest.fixture(scope="module")
def graph_shards(world, tmp_path_factory):
    """Shards of ConceptNet alone, so with no pairs and no images."""
    output = tmp_path_factory.mktemp("graph") / "shards"
    return build(world, output, "--sources", "conceptnet", "--held-out=0.2")


@pytest.mark.slow
def test_the_tiny_model_learns_what_it_has_not_seen(graph_shards, tmp_path, capsys):
    train.main(flags(graph_shards, tmp_path, steps=400))
    printed = capsys.readouterr()
    assert "triplets/s" in printed.err and "g2e" in printed.err
    assert "no pairs" in printed.err and "KD is off" not in printed.err
    rows = json_lines(tmp_path / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(1, 401))
    assert all(row["g2e"] > 0 for row in rows[:2])
    for name in ("e2e", "e2r", "g2e"):
        assert sum(row[name] for row in rows[-20:]) < 0.7 * sum(row[name] for row in rows[:20])
    held_out = json_lines(tmp_path / "held_out.jsonl")
    before, after = (row for row in held_out if row["source"] == "conceptnet")
    assert before["relation_accuracy"] < 0.35 and after["relation_accuracy"] > 0.8
    assert after["tail_mrr"] > 2 * before["tail_mrr"]
    assert f"{after['relation_accuracy']:.3f}" in printed.out.splitlines()[-1]


@pytest.mark.slow
def test_a_checkpoint_is_plain_data_and_loads_in_a_fresh_process(run, shards):
    kept = sorted(path.name for path in (run / "checkpoints").iterdir())
    assert kept == ["step-00000012", "step-00000016"]
    folder = run / "checkpoints" / kept[-1]
    assert {path.suffix for path in folder.iterdir()} == {".safetensors", ".json", ".parquet"}
    name = "trained_pictures.parquet"
    assert (folder / name).read_bytes() == (shards / name).read_bytes()
    script = (
        "import sys\n"
        "from trainer.checkpoint.checkpoints import load_model\n"
        "from trainer.inference.encoding import encode_queries\n"
        "from trainer.model.queries import Query\n"
        "def refuse(event, _):\n"
        "    assert event != 'pickle.find_class'\n"
        "sys.addaudithook(refuse)\n"
        "print(encode_queries(load_model(sys.argv[1]), [Query('a dog', 'is a')]).tolist())\n"
    )
    model = checkpoints.load_model(str(folder))
    assert not model.equals_clip()
    expected = encode_queries(model, [Query("a dog", "is a")]).tolist()
    assert python("-c", script, run).stdout.strip() == str(expected)
    assert encode_queries(model, [Query(noise(0))]).isfinite().all()


def assert_resumes_to_the_same_bits(shards, stopped, never_stopped, capsys):
    train.main(short_run(shards, stopped))
    assert "Resuming after step" in capsys.readouterr().err
    torch.testing.assert_close(last_weights(stopped), last_weights(never_stopped), rtol=0, atol=0)
    assert losses(stopped) == losses(never_stopped)


@pytest.mark.slow
def test_a_run_that_is_killed_during_a_save_resumes(run, shards, tmp_path, capsys):
    command = [sys.executable, "trainer/train.py", *short_run(shards, tmp_path)]
    with subprocess.Popen(command, cwd=ROOT) as process:
        while not (tmp_path / "checkpoints/step-00000008").exists() and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert_resumes_to_the_same_bits(shards, tmp_path, run, capsys)


@pytest.mark.slow
def test_sigterm_during_a_save_stops_after_the_next_step(run, shards, tmp_path, capsys):
    save = checkpoints.save

    def signal_and_save(*arguments):
        signal.raise_signal(signal.SIGTERM)
        save(*arguments)

    handler = signal.getsignal(signal.SIGTERM)
    with patch.object(checkpoints, "save", signal_and_save):
        assert "stopped and saved at step 5" in refusal(train.main, short_run(shards, tmp_path))
    assert signal.getsignal(signal.SIGTERM) == handler
    assert_resumes_to_the_same_bits(shards, tmp_path, run, capsys)


@pytest.mark.slow
def test_another_run_in_the_same_folder_is_refused(run, shards, graph_shards, capsys):
    before = losses(run)
    command = short_run(shards, run)
    assert "--seed was 0 and is now 1" in refusal(train.main, [*command, "--seed=1"])
    assert "--shards was" in refusal(train.main, short_run(graph_shards, run))
    train.main(command)
    assert "has finished" in capsys.readouterr().err and losses(run) == before


@pytest.mark.slow
def test_pairs_alone_train_without_kd_and_the_log_says_so(world, tmp_path, capsys):
    shards = build(world, tmp_path / "shards", "--sources", "cc3m")
    train.main([*flags(shards, tmp_path / "run", steps=2), "--kd-weight=0"])
    printed = capsys.readouterr().err
    assert "no graph" in printed and "KD is off" in printed
    rows = json_lines(tmp_path / "run/metrics.jsonl")
    assert [(row["g2e"], row["kd"]) for row in rows] == [(0, 0), (0, 0)]


@pytest.mark.slow
def test_the_cpu_recipe_leaves_the_towers_and_unseen_images_alone(graph_shards, tmp_path, run):
    recipe = "--freeze=both", "--fusion=small"
    train.main([*flags(graph_shards, tmp_path, steps=200), *recipe])
    text_projection, image_projection = checkpoints.load_model(str(tmp_path)).projection
    assert text_projection.any() and not image_projection.any()
    before, after = json_lines(tmp_path / "held_out.jsonl")
    assert after["relation_accuracy"] > before["relation_accuracy"]
    command = flags(graph_shards, tmp_path / "more")
    assert "has the full fusion" in refusal(train.main, [*command, *recipe, f"--checkpoint={run}"])
    command += ["--fusion=full", f"--checkpoint={tmp_path}"]
    assert "has the small fusion" in refusal(train.main, command)


@pytest.mark.slow
def test_saves_by_time_and_logs_to_tensorboard(shards, tmp_path):
    more = "--save-minutes=0", "--keep=3", "--evaluate-every=2", "--tensorboard"
    train.main([*flags(shards, tmp_path, steps=5), *more])
    assert [path.name[-1] for path in sorted(tmp_path.glob("checkpoints/*"))] == ["3", "4", "5"]
    assert {row["step"] for row in json_lines(tmp_path / "held_out.jsonl")} == {0, 2, 4, 5}
    rows = json_lines(tmp_path / "metrics.jsonl")
    assert all(sum(row["mix"].values()) == 32 and row["grad_norm"] > 0 for row in rows)
    assert {"passes", "data_wait_seconds", "seconds_left", "relation_accuracy"} <= set(rows[0])
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("train/e2e")] == [row["e2e"] for row in rows]
    assert len(board.Scalars("held_out/conceptnet/tail_mrr")) == 4


@pytest.mark.slow
def test_init_starts_on_other_shards_and_matches_relations_by_phrase(world, tmp_path):
    first = build(world, tmp_path / "a", "--sources", "conceptnet", "coco")
    second = build(world, tmp_path / "b", "--sources", "visualsem", "cc3m")
    train.main(flags(first, tmp_path / "one", steps=2))
    no_learning = "--tower-lr=0", "--new-lr=0"
    train.main([*flags(second, tmp_path / "two", steps=1), f"--init={tmp_path}/one", *no_learning])
    old, new = (checkpoints.load_model(str(tmp_path / name)) for name in ("one", "two"))
    assert new.projection.equal(old.projection) and "is related to" in new.config.relations
    for phrase in ("is a", "has the property", "image of"):
        before, after = (model.config.relations.index(phrase) for model in (old, new))
        assert new.relation_weight[after].equal(old.relation_weight[before])
    assert old.config.relations != new.config.relations
    for table in ("trained_pictures.parquet", "trained_facts.parquet"):
        before, after, added = (
            {tuple(row.values()) for row in pq.read_table(next(folder.rglob(table))).to_pylist()}
            for folder in (tmp_path / "one", tmp_path / "two", second)
        )
        assert before and added and after == before | added
    added_class = new.config.relations.index("is related to")
    assert last_weights(tmp_path / "two")["relation_bias"][added_class] == 0


@pytest.mark.slow
def test_a_diverged_run_stops_and_saves_nothing_broken(shards, tmp_path):
    command = [*flags(shards, tmp_path), "--new-lr=1e30", "--tower-lr=1e30", "--save-every=1"]
    assert "not finite" in refusal(train.main, command)
    assert all(weight.isfinite().all() for weight in last_weights(tmp_path).values())
    assert json_lines(tmp_path / "metrics.jsonl")[-1]["loss"] is None


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--batch-size=30", "multiple of 4"), ("--steps=0", "--steps"), ("--shards=none", "manifest")],
)
def test_a_bad_setting_is_named(shards, tmp_path, flag, cause):
    assert cause in refusal(train.main, [*flags(shards, tmp_path), flag])


@pytest.mark.slow
def test_a_damaged_or_newer_checkpoint_is_named(run, tmp_path):
    with pytest.raises(UserError, match="holds no checkpoint"):
        checkpoints.load_model(str(tmp_path))
    folder = shutil.copytree(checkpoints.latest(str(run)), tmp_path / "copy")
    write(folder / "model.safetensors", (folder / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(UserError, match="safetensors cannot be read"):
        checkpoints.load_model(str(folder))
    edit_json(folder / "checkpoint.json", lambda metadata: metadata.update(format_version=99))
    with pytest.raises(UserError, match="Upgrade"):
        checkpoints.load_model(str(folder))


def test_no_module_hides_another_when_torchrun_puts_the_folder_first():
    ours = {path.stem for path in (ROOT / "trainer").iterdir()} - {"__init__", "__pycache__"}
    assert not ours & {*sys.stdlib_module_names, *packages_distributions()}
