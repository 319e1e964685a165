"""trainer.evaluate and trainer.finetune, run as commands on the synthetic tasks."""

import json
import shutil

import pytest
import torch

from tests.support.helpers import build, contents, json_lines, refusal, torchrun, write
from trainer import evaluate, finetune, train

pytestmark = pytest.mark.slow

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def score(capsys):
    def run(*flags):
        capsys.readouterr()
        evaluate.main([*map(str, flags), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("task", "data", "images", "metric", "steps", "floor"),
    [
        ("vqa", "vqa", "coco", "accuracy", 60, 90),
        ("entailment", "snli_ve", "flickr", "accuracy", 40, 90),
        ("classification", "classes", "classes", "top1", 100, 90),
        ("glue", "glue/SST-2", None, "accuracy", 60, 90),
        ("glue", "glue/RTE", None, "accuracy", 80, 90),
        ("glue", "glue/STS-B", None, "spearman", 60, 75),
    ],
)
def test_the_tiny_model_learns_each_family(
    tasks, tmp_path, score, task, data, images, metric, steps, floor
):
    where = [task, f"--data={tasks / data}"]
    if images:
        where.append(f"--images={tasks / images}")
    finetune.main([*where, f"--output={tmp_path}", "--backbone=tiny", f"--steps={steps}"])
    result = score(*where, "--checkpoint", tmp_path)
    assert result["checkpoint"][metric] > floor and result["baseline"][metric] < floor - 5
    assert result["interval"][metric][0] > 0
    assert result["models"]["checkpoint"]["standing"].startswith(f"fine-tuned on {task}")
    assert result["models"]["baseline"]["standing"] == "zero-shot"


def test_retrieval_is_learned_and_carries_over_to_sugarcrepe(tasks, tuned, score, capsys):
    result = score("retrieval", "--data", tasks / "flickr", "--checkpoint", tuned)
    assert (
        result["checkpoint"]["text_to_image_r5"] > 80 > 30 > result["baseline"]["text_to_image_r5"]
    )
    where = ["sugarcrepe", f"--data={tasks}/sugarcrepe", f"--images={tasks}/coco"]
    evaluate.main([*where, f"--checkpoint={tuned}"])
    table = capsys.readouterr().out
    assert "sugarcrepe, test: " in table and "not fine-tuned alike" in table
    assert float(table.partition("\nmean_of_files")[2].split()[0]) > 90
    assert "evaluation only" in refusal(finetune.main, [*where, f"--output={tuned}"])


def test_swapping_the_models_swaps_the_scores_and_mirrors_the_intervals(tasks, tuned, score):
    where = "retrieval", "--data", tasks / "flickr"
    result = score(*where, "--checkpoint", tuned)
    swapped = score(*where, "--baseline", tuned)
    assert (swapped["checkpoint"], swapped["baseline"]) == (
        result["baseline"],
        result["checkpoint"],
    )
    for name, (low, high) in result["interval"].items():
        assert 0 < low < result["checkpoint"][name] - result["baseline"][name] < high
        assert swapped["interval"][name] == pytest.approx([-high, -low])


def test_a_model_beside_its_copy_differs_by_nothing(tasks, tuned, tmp_path, score):
    """The copy is loaded and scored on its own, so only paired resampling gives exactly 0."""
    copy = shutil.copytree(tuned, tmp_path / "copy")
    result = score(
        "retrieval", "--data", tasks / "flickr", "--checkpoint", tuned, "--baseline", copy
    )
    assert result["checkpoint"] == result["baseline"]
    assert set(map(tuple, result["interval"].values())) == {(0, 0)}


@pytest.mark.parametrize("role", ["--checkpoint", "--baseline"])
def test_images_that_either_model_was_trained_on_are_left_out(tasks, tuned, score, role):
    where = "retrieval", "--data", tasks / "flickr", role, tuned
    clean = score(*where, "--split=all")
    assert (clean["items"], clean["seen_items"], clean["includes_seen"]) == (3 * 48, 3 * 128, False)
    assert clean["checkpoint"] == score(*where)["checkpoint"]
    whole = score(*where, "--split=all", "--include-seen")
    assert (whole["items"], whole["includes_seen"]) == (3 * 176, True)
    assert "trained on the images of all 384" in refusal(score, *where, "--split=train")


def test_an_image_is_known_again_under_another_name(tasks, tuned, score):
    where = "classification", "--data", tasks / "classes", "--split=train", "--checkpoint", tuned
    assert "trained on the images of all" in refusal(score, *where)


def test_what_pre_training_saw_is_remembered_through_fine_tuning(world, tasks, tmp_path, score):
    shards = build(world, tmp_path / "shards", "--sources", "coco")
    train.main([f"--shards={shards}", f"--output={tmp_path}/run", "--backbone=tiny", "--steps=1"])
    paths = [f"--checkpoint={tmp_path}/run", f"--output={tmp_path}/tuned"]
    finetune.main(["glue", f"--data={tasks}/glue/SST-2", *paths, "--steps=1"])
    result = score(
        "retrieval", "--data", world / "coco", "--split=all", "--checkpoint", tmp_path / "tuned"
    )
    assert (result["items"], result["seen_items"]) == (3 * 9, 3 * 51)


def test_long_texts_and_skipped_items_are_counted(tasks, tmp_path, score):
    write(tmp_path / "SST-2/dev.tsv", f"sentence\tlabel\n{'very ' * 80}good\t1\nbad\t0\nodd\tx\n")
    result = score("glue", "--data", tmp_path / "SST-2", "--backbone=tiny")
    assert (result["items"], result["truncated_texts"]) == (2, 1)
    assert result["skipped"] == [
        {"place": "SST-2/dev.tsv, line 4", "reason": "the label 'x' is unknown"}
    ]


def test_the_results_file_answers_every_test_question(tasks, tmp_path, score):
    data = shutil.copytree(tasks / "vqa", tmp_path / "vqa")
    questions = data / "v2_OpenEnded_mscoco_test2015_questions.json"
    (data / "v2_OpenEnded_mscoco_val2014_questions.json").rename(questions)
    where = "vqa", "--data", data, "--images", tasks / "coco", "--split=test", "--backbone=tiny"
    assert "--results" in refusal(score, *where)
    assert score(*where, "--results", tmp_path / "results.json", "--answers=2")["checkpoint"] == {}
    results = json.loads((tmp_path / "results.json").read_text())
    asked = [question["question_id"] for question in json.loads(questions.read_text())["questions"]]
    assert [row["question_id"] for row in results] == asked
    assert {row["answer"] for row in results} <= {"yes", "no"}  # the two most frequent


def test_fine_tuning_is_the_same_on_two_ranks_and_resumes(tasks, tmp_path):
    flags = [
        "retrieval",
        f"--data={tasks}/flickr",
        "--backbone=tiny",
        "--steps=4",
        "--batch-size=6",
    ]
    flags += ["--drop-path=0", "--save-every=2", "--precision=fp32"]
    finetune.main([*flags, f"--output={tmp_path}/one"])
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    shutil.rmtree(tmp_path / "two/checkpoints/step-00000004")
    more = f"--output={tmp_path}/two", "--micro-batch-size=2"
    assert "Resuming" in torchrun("trainer/finetune.py", *flags, *more, ranks=2, env=NO_GPU).stderr
    one, two = (
        [[row["loss"], row["grad_norm"]] for row in json_lines(tmp_path / name / "metrics.jsonl")]
        for name in ("one", "two")
    )
    torch.testing.assert_close(two, one, rtol=1e-3, atol=1e-4)


def test_the_report_shows_right_in_green_and_keeps_captions_text(tasks, tuned, tmp_path, browse):
    hostile = "<script>alert(1)</script><img src=x onerror=alert(2)> &amp; {{ 7 * 7 }}"
    images = sorted(contents(tasks / "classes", "val/*/*"))[::12]
    rows = [f"{name}\ta {name.split('/')[1]} thing {hostile}\n" for name in images]
    table = write(tmp_path / "t.tsv", "image\ttext\n" + "".join(rows))
    report = [f"--checkpoint={tuned}", f"--report={tmp_path}/report.html"]
    evaluate.main(["retrieval", f"--data={table}", f"--images={tasks}/classes", *report])
    page = browse(tmp_path / "report.html")
    assert page.locator("script").count() == 0
    queries = page.locator("tr:has(td.query span)")
    assert queries.count() == len(images)
    for row in queries.all():
        assert row.locator("td.query").inner_text().strip().endswith(hostile)
        assert row.locator("li.right img").count() == 2  # one for each model
    colour = "item => getComputedStyle(item).color.match(/\\d+/g).map(Number)"
    right, wrong = (
        page.locator(f"li.{name}").first.evaluate(colour) for name in ("right", "wrong")
    )
    assert max(right) == right[1] and max(wrong) == wrong[0]

    evaluate.main(["vqa", f"--data={tasks}/vqa", f"--images={tasks}/coco", *report])
    page = browse(tmp_path / "report.html")
    assert page.locator("td.query:has(img)", has_text="What colour?").count() > 0
