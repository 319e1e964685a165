"""The build command: its bytes, how it resumes, and what it refuses."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pyarrow.parquet as pq
import pytest
import webdataset

from pipeline.output import shard_writer
from pipeline.sources import SOURCES
from pipeline.synthetic.formats import write_world
from tests.support.helpers import ROOT, build, contents, python, records, refusal, report, write

FLAGS = "--held-out=0.2", "--images-per-shard=100"  # those of the `shards` fixture
BUILD_COMMAND = sys.executable, "-m", "pipeline.build"


@pytest.mark.slow
def test_packed_or_not_on_any_threads_in_any_process_gives_the_same_bytes(shards, tmp_path):
    write_world(tmp_path / "my data", images=60, packed=False)
    paths = "--input", tmp_path / "my data", "--output", tmp_path / "my shards"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    result = python("-m", "pipeline.build", *paths, *FLAGS, "--threads=5", env=environment)
    assert contents(tmp_path / "my shards") == contents(shards)
    assert result.stdout.split()[:7] == ["source", "read", "kept", "left", "out", "rejected", "why"]
    assert result.stderr.index("will take about") < result.stderr.index("tasks written")
    assert "tasks written" in result.stderr and "WARNING" not in result.stderr


def test_records_that_overflow_to_disk_give_the_same_bytes(world, shards, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writer, "MAX_BYTES_IN_MEMORY", 50_000)
    assert contents(build(world, tmp_path, *FLAGS)) == contents(shards)


def test_another_seed_gives_other_shards(world, shards, tmp_path):
    other = contents(build(world, tmp_path / "shards", *FLAGS, "--seed=1"), "**/*.tar")
    assert not set(other.values()) & set(contents(shards, "**/*.tar").values())


@pytest.mark.parametrize("source", SOURCES)
def test_rows_read_are_kept_left_out_or_rejected(shards, source):
    entry = report(shards, source)
    stored = records(shards, f"**/{source}/triplets-*.tar")
    kept = sum(len(r["tail"]["texts"]) if "txt" in r["members"] else 1 for r in stored)
    assert entry["counts"]["triplets"] == kept > 0
    assert entry["read"] == kept + sum(entry["left_out"].values()) + sum(entry["rejected"].values())


def test_stock_webdataset_reads_every_shard_as_the_index_lists_it(shards):
    index = pq.read_table(shards / "index.parquet").to_pylist()
    assert len({row["key"] for row in index}) == len(index)
    for path in shards.glob("**/*.tar"):
        samples = list(webdataset.WebDataset(str(path), shardshuffle=False).decode("pil"))
        keys = [row["key"] for row in index if shards / row["shard"] == path]
        assert [sample["__key__"] for sample in samples] == keys
        assert len(keys) < 10 or keys != sorted(keys)  # shuffled
        for sample in samples:
            record = sample["json"]
            for entity in record.get("nodes") or (record["head"], record["tail"]):
                assert all(sample[name].size == (224, 224) for name in entity["images"])


def test_a_finished_build_is_replaced_only_when_asked_and_then_whole(world, shards, tmp_path):
    output = shutil.copytree(shards, tmp_path / "shards")
    write(output / "coco/notes.txt", "mine")
    before = contents(output)
    assert "--overwrite" in refusal(build, world, output, "--seed=1")
    write(tmp_path / "bad/coco/dataset_coco.json", "<html>")
    refusal(build, tmp_path / "bad", output, "--overwrite")
    assert contents(output) == before

    build(world, output, "--overwrite", "--sources", "conceptnet")
    fresh = build(world, tmp_path / "fresh", "--sources", "conceptnet")
    assert contents(output) == contents(fresh) | {"coco/notes.txt": b"mine"}


def fail_midway(data, output, monkeypatch):
    """Runs a build whose disk fills up. Returns the time at which each shard was written."""
    calls, encode = [], shard_writer.encode_record

    def failing(*arguments):
        calls.append(1)
        if len(calls) == 700:
            raise OSError(28, "No space left on device")
        return encode(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(shard_writer, "encode_record", failing)
        assert "No space left" in refusal(build, data, output, *FLAGS)
    assert not (output / "manifest.json").exists()
    return {path: path.stat().st_mtime_ns for path in output.glob("**/*.tar")}


def test_a_failed_build_resumes_from_its_finished_shards(world, shards, tmp_path, monkeypatch):
    finished = fail_midway(world, tmp_path, monkeypatch)
    lost, *kept = finished
    lost.unlink()
    assert contents(build(world, tmp_path, *FLAGS)) == contents(shards)
    assert kept and all(path.stat().st_mtime_ns == finished[path] for path in kept)


def test_changed_input_is_never_mixed_with_finished_shards(loose, tmp_path, monkeypatch):
    fail_midway(loose, tmp_path / "shards", monkeypatch)
    for caption in loose.glob("cc3m/*/*.txt"):
        caption.write_text(caption.read_text().upper())
    fresh = contents(build(loose, tmp_path / "fresh", *FLAGS))
    assert contents(build(loose, tmp_path / "shards", *FLAGS)) == fresh


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_build_ends_with_the_same_bytes(world, shards, tmp_path, stop):
    command = [*BUILD_COMMAND, "--input", world, "--output", tmp_path, *FLAGS]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        while not list(tmp_path.glob("*/*.tar")) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode != 0 and not (tmp_path / "manifest.json").exists()
    assert contents(build(world, tmp_path, *FLAGS)) == contents(shards)


def test_many_rejects_fail_the_build_unless_allowed(tmp_path):
    write_world(tmp_path / "data", images=100, packed=False)
    for image in sorted(tmp_path.glob("data/cc3m/*/*.jpg"))[:30]:
        write(image, "<html>")
    arguments = tmp_path / "data", tmp_path / "shards", "--sources", "cc3m"
    assert "30 of 100 rows" in refusal(build, *arguments)
    assert not (tmp_path / "shards/manifest.json").exists()
    assert report(build(*arguments, "--max-rejected=0.5"), "cc3m")["counts"]["triplets"] == 70


@pytest.mark.parametrize("archive", ["visual_genome/images.zip", "visualsem/images.tgz"])
@pytest.mark.slow
def test_half_a_download_gets_one_message_and_no_traceback(world, tmp_path, archive):
    data = shutil.copytree(world, tmp_path / "data")
    write(data / archive, (world / archive).read_bytes()[:20_000])
    result = python(
        "-m", "pipeline.build", "--input", data, "--output", tmp_path / "o", check=False
    )
    assert result.returncode == 1 and result.stdout == ""
    assert len(result.stderr.splitlines()) == 2  # what it builds, and the error
    assert result.stderr.splitlines()[1].startswith(f"error: {archive} cannot be read")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--held-out=1.5"], "--held-out"),
        (["--triplets-per-image=0"], "--triplets-per-image"),
        (["--sede=1"], "--sede"),
        (["--runner=NoSuchRunner"], "NoSuchRunner"),
    ],
)
def test_a_bad_setting_is_named(world, tmp_path, flags, cause):
    assert cause in refusal(build, world, tmp_path, *flags)


def test_wrong_folders_are_named(world, tmp_path, capsys):
    assert "does not exist" in refusal(build, tmp_path / "nowhere", tmp_path / "shards")
    assert "holds no visualsem/" in refusal(build, tmp_path, tmp_path / "shards")
    assert "among the input" in refusal(build, world, world / "cc3m/shards")
    (tmp_path / "conceptnet").symlink_to(world / "conceptnet")
    assert "holds no coco/" in refusal(build, tmp_path, tmp_path / "shards", "--sources", "coco")
    build(tmp_path, tmp_path / "shards")
    assert "visualsem/, visual_genome/, cc3m/, coco/" in capsys.readouterr().err


@pytest.mark.slow
def test_a_local_build_touches_no_network(world, tmp_path):
    script = (
        "import sys\n"
        "def refuse(event, arguments):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo'): sys.exit(event)\n"
        "sys.addaudithook(refuse)\n"
        "from pipeline.build import main\n"
        "main()\n"
        "assert 'torch' not in sys.modules\n"
    )
    python("-c", script, "--input", world, "--output", tmp_path, "--runner=DirectRunner")
    assert set(json.loads((tmp_path / "manifest.json").read_text())["sources"]) == set(SOURCES)


@pytest.mark.slow
def test_a_local_build_opens_no_port(world, tmp_path):
    command = [*BUILD_COMMAND, "--input", world, "--output", tmp_path]
    checks_while_writing = 0
    with psutil.Popen(command, cwd=ROOT) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                assert process.net_connections("inet") == []
                checks_while_writing += (tmp_path / "_unfinished/agenda.json").exists()
            time.sleep(0.01)
    assert process.returncode == 0 and checks_while_writing > 3


def test_a_limit_bounds_each_source(world, tmp_path):
    shards = build(world, tmp_path, "--limit=7")
    counts = {source: report(shards, source)["counts"] for source in SOURCES}
    assert [counts[name]["images"] for name in ("coco", "cc3m")] == [7, 7]
    assert counts["conceptnet"]["triplets"] == 7
    assert 0 < counts["visualsem"]["triplets"] <= 7 >= counts["visual_genome"]["subgraphs"] > 0


def test_the_estimate_is_near_the_size_of_real_shards(real_data, tmp_path, capsys):
    size = sum(map(len, contents(build(real_data, tmp_path), "**/*.tar").values()))
    estimate = float(re.search(r"about (\S+) MB", capsys.readouterr().err)[1]) * 1e6
    assert 0.75 < estimate / size < 1.33


def test_images_and_captions_beyond_the_limits_are_rejected_unread(loose, tmp_path):
    first, second, third = sorted(loose.glob("cc3m/00000/*.jpg"))[:3]
    os.truncate(first, 300 * 10**6)
    header = bytearray(second.read_bytes())
    size_at = header.index(b"\xff\xc0") + 5
    header[size_at : size_at + 4] = b"\xff\x00\xff\x00"  # 65,280 pixels a side
    write(second, bytes(header))
    write(third.with_suffix(".txt"), "long " * 5000)
    shards = build(loose, tmp_path / "shards", "--sources", "cc3m")
    assert report(shards, "cc3m")["rejected"] == {"image_too_large": 2, "caption_too_long": 1}
    os.truncate(loose / "visual_genome/relationships.json", 3 * 10**9)
    assert "limit of 2 GB" in refusal(build, loose, tmp_path / "more", "--sources", "visual_genome")
