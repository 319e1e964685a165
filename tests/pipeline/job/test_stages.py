"""The stages as plain functions, without Beam."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.config import OwnDataConfig, Settings
from pipeline.job.stages import Job, claim_output, commit_task, encode_task, plan_source
from pipeline.output.build_folder import BuildFolder
from schemas.errors import UserError
from tests.support.helpers import contents, write


def plan_coco(world, output):
    """Returns a job for COCO, with the settings of the `shards` fixture, and its one task."""
    settings = Settings(held_out=0.2, images_per_shard=100)
    job = Job(output, sources=("coco",), input=str(world), settings=settings)
    tasks, _ = plan_source(job, "coco")
    return job, *claim_output(job, tasks)


def test_the_fingerprint_changes_with_an_image_outside_the_input_folder(tmp_path):
    image = write(tmp_path / "elsewhere/a.jpg", "one")
    facts = write(tmp_path / "in/g.csv", f"head,relation,tail\n{image},is,red\n")
    job = Job(BuildFolder(f"{tmp_path}/out"), ("graph",), own_data=OwnDataConfig(str(facts)))
    before, again = (plan_source(job, "graph")[1].fingerprint for _ in range(2))
    write(image, "another")
    assert before == again != plan_source(job, "graph")[1].fingerprint


def test_a_task_run_twice_at_once_leaves_one_shard(world, shards, tmp_path):
    job, task = plan_coco(world, BuildFolder(str(tmp_path)))
    writers = [encode_task(job, task) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda writer: commit_task(job, task, writer), writers))
    assert contents(tmp_path / "coco") == contents(shards / "coco")


def test_a_job_that_outlives_its_launcher_stops_when_another_build_starts(world, tmp_path):
    with BuildFolder(str(tmp_path)).open() as output:
        job, task = plan_coco(world, output)
    writer = encode_task(job, task)
    with BuildFolder(str(tmp_path)).open(), pytest.raises(UserError, match="taken over"):
        commit_task(job, task, writer)
    assert not contents(tmp_path, "**/*.tar")
