"""A command replaces or deletes only what it wrote, and trusts only what it can check."""

import json
import os
import shutil
import subprocess
import sys
import time

import open_clip
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from pipeline.shards.__main__ import main as inspect
from schemas.errors import UserError
from schemas.io import locks, storage
from tests.support.helpers import ROOT, build, contents, refusal, write
from tests.support.own_graphs import build as build_graph
from tests.support.own_graphs import shop
from tests.support.runs import flags
from tests.support.stores import download, upload, wait_for
from trainer import api, embed, evaluate, export, finetune, probe, train
from trainer.checkpoint import checkpoints
from trainer.model import backbones

pytestmark = pytest.mark.slow

TABLES = ["manifest.json", "index.parquet", "rejects.parquet", "trained_pictures.parquet"]
# For each command, seven names of files that it could mistake for its own.
CLASHING_NAMES = {
    "build": [
        *TABLES,
        "graph/triplets-00000.tar",
        "coco/triplets-00007.tar",
        "_unfinished/error.txt",
    ],
    "train": [
        "metrics.jsonl",
        "held_out.jsonl",
        "checkpoints/step-00000900/model.safetensors",
        "checkpoints/step-00000001/a.txt",
        "checkpoints/step-00000001/model.safetensors",
        "checkpoints/step-00000003/a.txt",
        "checkpoints/step-00000003/model.safetensors",
    ],
    "export": [
        *TABLES,
        "open_clip_config.json",
        "knowledge_clip.json",
        "open_clip_model.safetensors",
    ],
}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return shop(tmp_path_factory.mktemp("graph"))


@pytest.mark.parametrize("command", CLASHING_NAMES)
@settings(max_examples=8)
@given(chosen=st.sets(st.integers(0, 6), min_size=1, max_size=2))
@example(chosen={2})
@example(chosen={3, 5})
def test_no_command_changes_a_foreign_file_in_its_output(
    graph, shards, tuned, tmp_path_factory, command, chosen
):
    output = tmp_path_factory.mktemp("output")
    clashing = [CLASHING_NAMES[command][number] for number in chosen]
    foreign = dict.fromkeys([".partial-x", "a.txt", *clashing], b"mine")
    for name, data in foreign.items():
        write(output / name, data)
    try:
        if command == "build":
            build_graph(graph, output, "--overwrite")
        elif command == "train":
            train.main([*flags(shards, output, 3), "--save-every=1", "--keep=1", "--batch-size=4"])
        else:
            export.main([f"--checkpoint={tuned}", f"--output={output}", "--overwrite"])
    except SystemExit as stop:
        assert any(name.partition("/error")[0] in stop.code for name in foreign)
    else:
        assert len(contents(output)) > len(foreign) + 4
    assert foreign.items() <= contents(output).items()
    shutil.rmtree(output)


def test_a_single_file_replaces_only_its_own_kind(tasks, shards, tmp_path):
    image, tiny = next(tasks.glob("flickr/*/*.jpg")), "--backbone=tiny"
    vqa = "vqa", f"--data={tasks}/vqa", f"--images={tasks}/coco", tiny
    commands = [
        (probe.main, [str(image), "--labels", "a", "b", tiny, "--output"]),
        (inspect, ["report", str(shards), "--output"]),
        (evaluate.main, [*vqa, "--report"]),
        (evaluate.main, [*vqa, "--results"]),
        (embed.main, [f"--data={image}", tiny, "--overwrite", "--output"]),
    ]
    notes = write(tmp_path / "notes.txt", "mine")
    for number, (main, arguments) in enumerate(commands):
        assert "notes.txt is in the way" in refusal(main, [*arguments, str(notes)])
        for _ in range(2):
            main([*arguments, str(tmp_path / f"own-{number}")])
    os.mkfifo(tmp_path / "pipe")
    assert "or a device" in refusal(inspect, ["report", str(shards), f"--output={tmp_path}/pipe"])
    saved = write(tmp_path / "saved/coco-pairs-00000-000001.jpg", "mine")
    show = ["show", str(shards), saved.stem, f"--save={saved.parent}"]
    assert "in the way" in refusal(inspect, show)
    assert notes.read_text() == saved.read_text() == "mine"


def test_an_export_and_a_run_never_share_a_folder(shards, tuned, tmp_path):
    run, before = shutil.copytree(tuned, tmp_path / "run"), contents(tuned)
    for folder in (run, checkpoints.latest(str(run))):
        arguments = [f"--checkpoint={run}", f"--output={folder}", "--overwrite"]
        assert "would hide" in refusal(export.main, arguments)
    assert contents(run) == before
    for _ in range(2):
        export.main([f"--checkpoint={run}", f"--output={tmp_path}/towers", "--overwrite"])
    assert "holds an export" in refusal(train.main, flags(shards, tmp_path / "towers"))
    shutil.copytree(tmp_path / "towers", run, dirs_exist_ok=True)  # as an earlier release allowed
    with pytest.raises(UserError, match=r"step-00000120 or \S+knowledge_clip\.json"):
        api.load(run)
    assert api.load(run / "knowledge_clip.json").core.equals_clip()


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: write(path, "<p>")])
def test_overwrite_keeps_a_good_build_if_the_new_one_fails(loose, tmp_path, damage):
    shards = build(loose, tmp_path / "shards", "--sources=coco")
    before = contents(shards)
    for path in loose.glob("coco/train2017/*"):
        damage(path)
    assert "rows were rejected" in refusal(build, loose, shards, "--sources=coco", "--overwrite")
    assert {k: v for k, v in contents(shards).items() if "_unfinished" not in k} == before
    fresh = contents(build(loose, tmp_path / "fresh", "--sources=cc3m"))
    assert contents(build(loose, shards, "--sources=cc3m", "--overwrite")) == fresh


def test_a_replacement_that_is_killed_while_it_moves_in_is_finished(graph, tmp_path, monkeypatch):
    shards = build_graph(graph, tmp_path / "shards")
    moved, move = [], storage.move

    def failing(*urls):
        moved.append(urls)
        if len(moved) == 2:
            raise OSError("killed")
        move(*urls)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "move", failing)
        refusal(build_graph, graph, shards, "--overwrite", "--image-size=32")
    assert "did not finish" in refusal(inspect, ["verify", str(shards)])
    build_graph(graph, shards, "--overwrite", "--image-size=32")
    assert contents(shards) == contents(build_graph(graph, tmp_path / "fresh", "--image-size=32"))
    write(shards / "rejects.parquet", "mine now")
    assert "rejects.parquet is in the way" in refusal(build_graph, graph, shards, "--overwrite")


def test_overwrite_in_a_bucket(graph, s3_in_process, tmp_path):
    old = contents(build_graph(graph, tmp_path / "old"))
    url = upload(s3_in_process, old | {"a.txt": b"mine"}, "twice")
    build_graph(graph, url, "--overwrite", "--image-size=32")
    fresh = contents(build_graph(graph, tmp_path / "new", "--image-size=32"))
    assert download(s3_in_process, "twice") == fresh | {"a.txt": b"mine"}


def test_overwrite_replaces_a_build_whose_shard_was_cut(graph, tmp_path):
    whole, shard = contents(build_graph(graph, tmp_path)), tmp_path / "graph/triplets-00000.tar"
    write(shard, shard.read_bytes()[:700])
    assert contents(build_graph(graph, tmp_path, "--overwrite")) == whole


def test_an_export_that_is_killed_between_two_files_is_finished(tuned, tmp_path, monkeypatch):
    command, rename = [f"--checkpoint={tuned}", f"--output={tmp_path}"], os.replace

    def failing(draft, path):
        if path.endswith("open_clip_config.json"):
            raise OSError("killed")
        rename(draft, path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", failing)
        refusal(export.main, command)
    assert (tmp_path / "trained_facts.parquet").exists()
    export.main(command)
    assert len(contents(tmp_path)) == 5 and api.load(tmp_path).core.equals_clip()


def test_a_run_prunes_no_copy_or_link_and_a_failed_one_claims_nothing(shards, tmp_path):
    run, steps = tmp_path / "run", tmp_path / "run/checkpoints"
    refusal(train.main, [*flags(shards, run), "--init=nowhere"])
    assert not run.exists()
    command = [*flags(shards, run, steps=4), "--save-every=1", "--batch-size=4"]
    train.main([*command, "--keep=4"])
    shutil.rmtree(steps / "step-00000004")
    shutil.copytree(steps / "step-00000002", steps / "step-00000000")
    (steps / "step-00000001").symlink_to((steps / "step-00000001").rename(tmp_path / "best"))
    best = contents(tmp_path / "best")
    train.main([*command, "--keep=1"])
    assert checkpoints.saved_steps(str(run)) == [0, 1, 4] and contents(tmp_path / "best") == best


HOLD_LOCK = """
import sys, time
from schemas.io.locks import writer_lock
with writer_lock(sys.argv[1]):
    print(flush=True)
    time.sleep(100)
"""


def test_a_second_writer_is_refused_and_a_killed_one_leaves_no_lock(graph, shards, tmp_path):
    commands = {
        "build": lambda output: build_graph(graph, output),
        "train": lambda output: train.main(flags(shards, output, steps=1)),
    }
    for name, command in commands.items():
        holder = [sys.executable, "-c", HOLD_LOCK, tmp_path / name]
        with subprocess.Popen(holder, cwd=ROOT, stdout=subprocess.PIPE) as first:
            try:
                first.stdout.readline()
                assert "another command is writing" in refusal(command, tmp_path / name)
                assert list(contents(tmp_path / name)) == [locks.LOCK]
            finally:
                first.kill()
        command(tmp_path / name)
        assert locks.LOCK not in contents(tmp_path / name)


def test_a_lease_in_a_bucket_is_kept_while_it_is_renewed_and_no_longer(s3_in_process, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 1.5)
    lease = f"bucket/leased/{locks.LOCK}"
    s3_in_process.fs.pipe_file(lease, b"of a killed writer")
    with locks.writer_lock("s3://bucket/leased") as check:
        monkeypatch.setattr(locks, "_held_here", set())  # as in another process
        with (
            pytest.raises(UserError, match="another command"),
            locks.writer_lock("s3://bucket/leased"),
        ):
            pass
        check()
        monkeypatch.setattr(locks, "RENEW_SECONDS", 100)
        time.sleep(0.5)  # for the last renewal
        s3_in_process.fs.pipe_file(lease, b"taken over")
        with pytest.raises(UserError, match="another command"):
            check()
    assert s3_in_process.fs.cat_file(lease) == b"taken over"


def test_two_runs_started_together_leave_one_model(shards, tmp_path):
    command = [sys.executable, "trainer/train.py", *flags(shards, tmp_path, steps=10**6)]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as first:
        try:
            wait_for((tmp_path / "metrics.jsonl").exists)
            second = [*flags(shards, tmp_path, steps=1), "--seed=1"]
            assert "another command is writing" in refusal(train.main, second)
        finally:
            first.kill()


def zero_4_kb(path):
    """Overwrites up to 4 kB in the middle of a file with zeros, and keeps its size."""
    data = bytearray(path.read_bytes())
    middle = len(data) // 2
    data[middle : middle + 4096] = bytes(min(4096, len(data) - middle))
    write(path, bytes(data))


@pytest.fixture(scope="module")
def stopped_run(shards, tmp_path_factory):
    """A run of two steps that was stopped after the checkpoint of its first."""
    run = tmp_path_factory.mktemp("stopped")
    train.main([*flags(shards, run, steps=2), "--save-every=1"])
    shutil.rmtree(run / "checkpoints/step-00000002")
    return run


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.safetensors", "*_facts.parquet"])
def test_a_damaged_checkpoint_is_never_loaded(shards, stopped_run, tmp_path, name):
    run = shutil.copytree(stopped_run, tmp_path / "run")
    path = next(run.glob(f"checkpoints/*/{name}"))
    zero_4_kb(path)
    if name == "optimizer.safetensors":  # most of the optimizer state is zero anyway
        write(path, path.read_bytes()[:-4] + b"\1\1\1\1")
    command = [*flags(shards, run, steps=2), "--save-every=1"]
    assert f"{path} is damaged" in refusal(train.main, command)


def test_a_damaged_export_is_never_loaded(tuned, tmp_path):
    export.main([f"--checkpoint={tuned}", f"--output={tmp_path}"])
    zero_4_kb(tmp_path / "open_clip_model.safetensors")
    with pytest.raises(UserError, match="is damaged"):
        api.load(tmp_path)


def test_changed_starting_weights_become_neither_teacher_nor_baseline(shards, tmp_path):
    open_clip.add_model_config(write(tmp_path / "Small.json", json.dumps(backbones.TINY_CLIP)))
    weights, run = tmp_path / "start.safetensors", tmp_path / "run"
    save_file(open_clip.CLIP(**backbones.TINY_CLIP).state_dict(), weights)
    command = [f"--shards={shards}", f"--output={run}", "--backbone=Small", "--fusion=small"]
    command += [f"--pretrained={weights}", "--steps=2", "--save-every=1"]
    train.main(command)
    shutil.rmtree(run / "checkpoints/step-00000002")
    original = weights.read_bytes()
    save_file(open_clip.CLIP(**backbones.TINY_CLIP).state_dict(), weights)
    assert "has changed" in refusal(train.main, command)
    links = ["links", f"--data={shards}", f"--checkpoint={run}"]
    assert "has changed" in refusal(evaluate.main, links)
    write(weights, original)
    train.main(command)
    assert checkpoints.saved_steps(str(run)) == [1, 2]


def test_changed_class_names_are_another_run(tasks, tmp_path):
    folders = [path.name for path in tasks.glob("classes/train/*")]
    names = write(tmp_path / "names.csv", "folder,name\n" + "".join(f"{x},{x}\n" for x in folders))
    command = ["classification", f"--data={tasks}/classes", f"--class-names={names}", "--steps=1"]
    command += [f"--output={tmp_path}/run", "--backbone=tiny"]
    finetune.main(command)
    write(names, names.read_text().replace(",red", ",blue"))
    assert "holds another run" in refusal(finetune.main, command)


@pytest.mark.parametrize(
    ("main", "arguments"),
    [
        (train.main, "--shards={shards} --output={out} --init={run} --pretrained=openai"),
        (train.main, "--shards={shards} --output={out} --freeze=both --tower-lr=1"),
        (finetune.main, "glue --data={sst} --output={out} --checkpoint={run} --pretrained=none"),
        (finetune.main, "glue --data={sst} --output={out} --labels-per-step=9"),
        (embed.main, "--data={tasks}/flickr --output={out} --checkpoint={run} --pretrained=none"),
        (embed.main, "--data={tasks}/flickr --output={out} --images={tasks}"),
        (evaluate.main, "glue --data={sst} --checkpoint={run} --baseline={run} --pretrained=none"),
        (evaluate.main, "glue --data={sst} --templates=openai"),
        (evaluate.main, "links --data={shards} --images={tasks}"),
        (inspect, "show {shards} coco-pairs-00000-000001 --sample=9"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(shards, tasks, tuned, tmp_path, main, arguments):
    paths = {"shards": shards, "tasks": tasks, "run": tuned, "sst": tasks / "glue/SST-2"}
    arguments = [argument.format(**paths, out=tmp_path / "out") for argument in arguments.split()]
    assert "would be ignored" in refusal(main, arguments)
    assert not list(tmp_path.iterdir())
