"""The Beam transforms, used as docs/dataflow.md describes them."""

import re
import runpy
from collections import Counter

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from pipeline.job.stages import Job
from pipeline.job.transforms import BuildShards, ClaimOutput, PlanSources, WriteShards
from pipeline.output.build_folder import BuildFolder
from pipeline.sources import SOURCES
from schemas.manifest import read_manifest
from tests.support.helpers import ROOT, write


def test_the_job_graph_shows_the_four_stages(tmp_path):
    pipeline = beam.Pipeline(runner="FnApiRunner")
    manifest = pipeline | BuildShards(Job(BuildFolder(str(tmp_path)), SOURCES))
    stages = pipeline.applied_labels - {"BuildShards"}
    assert {label.split("/")[1] for label in stages} == {
        "PlanSources",
        "ClaimOutput",
        "WriteShards",
        "WriteManifest",
    }
    assert manifest.element_type.__name__ == "Manifest"


def test_the_example_in_the_docs_runs(world, tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/dataflow.md").read_text(), re.S)
    (tmp_path / "data").symlink_to(world)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(write(tmp_path / "example.py", example))
    shards = read_manifest("out/triplets").shards
    assert {(shard.source, shard.kind) for shard in shards} == {
        (source, kind)
        for source in ("conceptnet", "visualsem")
        for kind in ("triplets", "held_out")
    }
    announced = capsys.readouterr().out.splitlines()
    assert sorted(announced) == sorted(f"{s.path}: {s.records} records" for s in shards)
    assert not (tmp_path / "out/triplets/_unfinished").exists()


def test_planning_alone_leaves_no_file(world, tmp_path):
    with BuildFolder(str(tmp_path)).open() as output, beam.Pipeline("FnApiRunner") as pipeline:
        tasks = pipeline | PlanSources(Job(output, ("coco",), str(world)))
        assert_that(tasks | beam.Map(lambda task: task.name), equal_to(["coco.pairs.00000"]))
    assert not list(tmp_path.iterdir())


def write_some_shards(data, folder):
    """Leaves a build unfinished, and checks that a task is emitted only after its shards exist."""
    with BuildFolder(str(folder)).open() as output, beam.Pipeline("FnApiRunner") as pipeline:
        job = Job(output, SOURCES, str(data))
        is_written = (
            pipeline
            | PlanSources(job)
            | ClaimOutput(job)
            | beam.Filter(lambda task: task.source in ("coco", "cc3m"))
            | WriteShards(job)
            | beam.FlatMap(lambda task: [(folder / shard.path).exists() for shard in task.shards])
            | beam.Distinct()
        )
        assert_that(is_written, equal_to([True]))


@pytest.mark.parametrize("is_resumed", [False, True], ids=["fresh", "resumed"])
def test_the_counters_equal_the_manifest(loose, tmp_path, is_resumed):
    write(min(loose.glob("cc3m/*/*.jpg")), "<html>")  # a task rejects this one
    for image in sorted(loose.glob("coco/train2017/*"))[::3]:  # and a plan rejects these
        image.unlink()
    folder = tmp_path / "shards"
    if is_resumed:
        write_some_shards(loose, folder)
    earlier_shards = {path: path.stat().st_mtime_ns for path in folder.glob("*/*.tar")}

    with BuildFolder(str(folder)).open() as output, beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | BuildShards(Job(output, SOURCES, str(loose)))
    counters = Counter()
    ours = beam.metrics.MetricsFilter().with_namespace("knowledge_clip")
    for counter in pipeline.result.metrics().query(ours)["counters"]:
        counters[counter.key.metric.name] += counter.committed

    expected = Counter()
    for source, report in read_manifest(str(folder)).sources.items():
        expected[f"{source}_rows_read"] = report.read
        expected[f"{source}_rows_kept"] = report.counts.triplets
        expected[f"{source}_rows_left_out"] = sum(report.left_out.values())
        expected[f"{source}_rows_rejected"] = sum(report.rejected.values())
    assert counters == expected
    assert counters["cc3m_rows_rejected"] and counters["coco_rows_rejected"]
    assert all(path.stat().st_mtime_ns == time for path, time in earlier_shards.items())
