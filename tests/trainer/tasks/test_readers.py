"""Each task's reader, on its official formats and on damaged files."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from pipeline.synthetic.formats import pack
from schemas.errors import UserError
from tests.support.helpers import contents, encoded, write
from tests.support.task_readers import read, summary
from trainer.inference.matching import MatchResult

JPEG = encoded(Image.new("RGB", (9, 9)))


@pytest.mark.parametrize("archive", ["images.tar", "images.tgz", "images.zip"])
def test_packed_files_read_as_unpacked_ones(tasks, tmp_path, archive):
    write(tmp_path / archive, pack(archive, contents(tasks / "flickr", "*/*.jpg")))
    splits = contents(tasks / "flickr", "*.json") | {"dataset_coco.json": b'{"images": []}'}
    write(tmp_path / "caption_datasets.zip", pack(".zip", splits))
    write(tmp_path / "snli_ve_test.jsonl.gz", pack(".gz", contents(tasks / "snli_ve", "*test*")))
    assert summary(read("retrieval", tmp_path)) == summary(read("retrieval", tasks / "flickr"))
    loose = read("entailment", tasks / "snli_ve", images=str(tasks / "flickr"))
    assert summary(read("entailment", tmp_path)) == summary(loose)


def test_recall_by_hand(tmp_path):
    """An image counts once, however many captions it has."""
    for name in "ab":
        write(tmp_path / f"photos/{name}.jpg", JPEG + name.encode())
    table = "image,text\na.jpg,one\nphotos\\a.jpg,two\n./photos/A.JPG,three\nb.jpg,four\n"
    task = read("retrieval", write(tmp_path / "t.csv", table))
    assert (task.split, task.size()) == ("all", "2 images, 4 captions")
    assert [m.right for m in task.matchings()] == [
        [{0: 1}, {0: 1}, {0: 1}, {1: 1}],
        [{0: 1, 1: 1, 2: 1}, {3: 1}],
    ]
    results = [MatchResult(np.array(ranks), None, None) for ranks in ([1, 6, 11, 1.5], [1, 5])]
    scores = [metric(np.ones(4)) for metric in task.metrics(results).values()]
    assert scores == pytest.approx([0.5, 1, 1, 0.25, 0.5, 0.75])


def test_bad_rows_and_images_are_listed_and_many_stop_the_run(tmp_path, capsys):
    for name, data in {"a/1.jpg": JPEG, "b/1.jpg": JPEG, "2.jpg": b"<html>"}.items():
        write(tmp_path / name, data)
    table = write(
        tmp_path / "t.csv",
        "image,text\na/1.jpg,ok\n1.jpg,which\n2.jpg,bad\n3.jpg,gone\nb/1.jpg, \n",
    )
    with pytest.raises(UserError, match="4 of 5 items"):
        read("retrieval", table)
    task = read("retrieval", table, max_skipped=1)
    assert [example.texts for example in task.examples] == [("ok",)]
    causes = {3: "could be", 4: "not_an_image", 5: "is missing", 6: "empty"}
    for (place, reason), (line, cause) in zip(sorted(task.skipped), causes.items(), strict=True):
        assert place == f"t.csv, line {line}" and cause in reason
    assert "Skipped 4 of 5 items" in capsys.readouterr().err


def test_a_tables_split_column_is_obeyed(tmp_path):
    write(tmp_path / "1.jpg", JPEG)
    write(
        tmp_path / "t.tsv", "image\ttext\tsplit\n1.jpg\ta\tTrain\n1.jpg\tb\ttest.\n1.jpg\tc\ttset\n"
    )
    assert "'tset' is not" in read("retrieval", tmp_path).skipped[0].reason
    assert [read("retrieval", tmp_path, mode).examples[0].texts for mode in (True, False)] == [
        ("a",),
        ("b",),
    ]


def test_files_that_are_passed_over_are_listed_last_and_stop_no_run(tmp_path):
    for name in ("val/a/1.jpg", "val/b/1.jpg", *(f"cover{n}.jpg" for n in range(30))):
        write(tmp_path / "data" / name, JPEG)
    write(tmp_path / "data/val/b/2.jpg", b"<html>")
    places = [place for place, _ in read("classification", tmp_path / "data").skipped]
    assert places[:2] == ["data/val/b/2.jpg", "data/cover0.jpg"] and len(places) == 31


@pytest.mark.parametrize("spelling", ["dev", "val", "Validation"])
def test_any_spelling_of_dev_is_read_and_results_keep_the_data_sets_own(tasks, spelling):
    assert read("vqa", tasks / "vqa", images=str(tasks / "coco"), split=spelling).split == "val"
    assert read("classification", tasks / "classes", split=spelling).split == "val"


def test_imagenet_from_its_archives(tmp_path):
    synsets = np.array(
        [(1, "n03126707"), (2, "n02012849")], [("ILSVRC2012_ID", "O"), ("WNID", "O")]
    )
    savemat(meta := io.BytesIO(), {"synsets": synsets})
    devkit = {
        "data/meta.mat": meta.getvalue(),
        "data/ILSVRC2012_validation_ground_truth.txt": b"1\n2\n1\n",
    }
    flat = {f"ILSVRC2012_val_{number:08d}.JPEG": JPEG for number in (1, 2, 3)}
    nested = {
        f"{id}.tar": pack(".tar", {f"{id}_1.JPEG": JPEG}) for id in ("n03126707", "n02012849")
    }
    write(tmp_path / "ILSVRC2012_img_val.tar", pack(".tar", flat))
    write(tmp_path / "ILSVRC2012_img_train.tar", pack(".tar", nested))
    with pytest.raises(UserError, match="devkit"):
        read("classification", tmp_path)
    write(tmp_path / "ILSVRC2012_devkit_t12.tar.gz", pack(".tgz", devkit))
    task = read("classification", tmp_path, templates=("a {}",))
    assert task.prompts == [["a crane bird"], ["a construction crane"]]
    assert [example.label for example in task.examples] == [1, 0, 1]
    assert summary(read("classification", tmp_path, training=True)) == [
        ((), 0, JPEG),
        ((), 1, JPEG),
    ]

    rows = "".join(
        f"{name[:-5]},n0{3126707 if n else 2012849} 1 2 3 4\n" for n, name in enumerate(flat)
    )
    write(tmp_path / "LOC_val_solution.csv", "ImageId,PredictionString\n" + rows)
    assert [example.label for example in read("classification", tmp_path).examples] == [0, 1, 1]


@pytest.mark.parametrize("data", ["", "val"])
def test_a_half_sorted_imagenet_val_folder_is_read_whole(tmp_path, data):
    wnids = ["n01440764", "n01443537"]
    for number, folder in enumerate([*wnids, ".", "."], 1):
        write(tmp_path / f"val/{folder}/ILSVRC2012_val_{number:08d}.JPEG", JPEG)
    rows = "".join(f"ILSVRC2012_val_{n:08d},{wnids[(n - 1) % 2]} 1 2 3 4\n" for n in (1, 2, 3, 4))
    write(tmp_path / "val/LOC_val_solution.csv", "ImageId,PredictionString\n" + rows)
    task = read("classification", tmp_path / data)
    labels = {example.file.basename[-6]: example.label for example in task.examples}
    assert (task.split, labels, task.skipped) == ("val", {"1": 0, "2": 1, "3": 0, "4": 1}, [])


def test_a_sorted_copy_of_imagenets_val_tar_is_not_scored_twice(tmp_path):
    names = [f"ILSVRC2012_val_{number:08d}.JPEG" for number in (1, 2)]
    write(tmp_path / "ILSVRC2012_img_val.tar", pack(".tar", dict.fromkeys(names, JPEG)))
    for wnid, name in zip(("n01440764", "n01443537"), names, strict=True):
        write(tmp_path / "val" / wnid / name, JPEG)
    with pytest.raises(UserError, match=r"img_val/ and \S+/val/ could each be the split dev"):
        read("classification", tmp_path)


def test_class_folders(tmp_path):
    for name in (
        "train/big_cat/1.png",
        "train/07/1.jpg",
        "train/dog/x/1.JPG",
        "test/dog/2.jpg",
        "cover.jpg",
    ):
        write(tmp_path / "data" / name, JPEG)
    write(tmp_path / "data/test/dog/notes.txt", "")
    with pytest.raises(UserError, match="07 needs a name"):
        read("classification", tmp_path / "data")
    names = write(tmp_path / "names.csv", "Folder;Name\n07;fox\nbig_cat;lion\ndog;dog\n")
    task = read("classification", tmp_path / "data", class_names=str(names), templates=("{}!",))
    assert (task.split, task.prompts) == ("test", [["fox!"], ["lion!"], ["dog!"]])
    assert summary(task) == [((), 2, JPEG)]
    shutil.rmtree(tmp_path / "data/train/07")
    task = read("classification", tmp_path / "data/train", templates=("openai",))
    assert (
        len(task.examples) == 2 and len(task.prompts[0]) == 80 and "big cat" in task.prompts[0][0]
    )


def test_glue_uses_no_quoting_and_counts_short_rows(tmp_path):
    header = "\ufeffid\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\r\n"
    rows = '1\t1\t2\t"Why\tb\t1\r\n2\t3\t4\tcut\r\n\r\n3\t5\t6\tc"\td \t0\r\n4\t7\t8\te\tf\t?\r\n'
    write(tmp_path / "QQP-clean.zip", pack(".zip", {"QQP/dev.tsv": (header + rows).encode()}))
    task = read("glue", tmp_path)
    assert summary(task) == [(('"Why', "b"), 1, None), (('c"', "d"), 0, None)]
    assert [place[-6:] for place, _ in task.skipped] == ["line 3", "line 6"]


def test_glue_after_a_spreadsheet(tmp_path):
    write(
        tmp_path / "CoLA/dev.tsv",
        'a\t1.0\t\t"He said ""no""."\t\r"a"\t"0"\t""\t"Yes"\ra\t1\t\t"Hi"\r',
    )
    rows = [(texts[0], label) for texts, label, _ in summary(read("glue", tmp_path / "CoLA"))]
    assert rows == [('He said "no".', 1), ("Yes", 0), ('"Hi"', 1)]


def test_mrpc_from_its_original_files(tmp_path):
    header = "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n"
    write(tmp_path / "msr_paraphrase_train.txt", header + "1\t10\t11\ta\tb\n0\t12\t13\tc\td\n")
    write(tmp_path / "mrpc_dev_ids.tsv", "12\t13\n")
    assert summary(read("glue", tmp_path, training=True)) == [(("a", "b"), 1, None)]
    assert summary(read("glue", tmp_path)) == [(("c", "d"), 0, None)]


def test_a_folder_of_several_glue_tasks_needs_a_choice(tasks):
    with pytest.raises(UserError, match="RTE, SST-2, STS-B"):
        read("glue", tasks / "glue")
    assert read("glue", tasks / "glue", subset="sst2").name == "glue/SST-2"
    with pytest.raises(UserError, match=r"no dev\.tsv of QNLI"):
        read("glue", tasks / "glue", subset="QNLI")


@pytest.mark.parametrize(
    ("name", "train", "dev"),
    [
        ("CoLA", 8551, 1043),
        ("SST-2", 3000, 872),
        ("MRPC", 2000, 408),
        ("STS-B", 2875, 1500),
        ("RTE", 2490, 277),
        ("QNLI", 320, 1000),
        ("QQP", 160, 160),
        ("MNLI", 240, 2),
    ],
)
def test_every_real_glue_row_is_read(real_data, name, train, dev):
    splits = [read("glue", real_data / "glue" / name, training) for training in (True, False)]
    assert [(len(task.examples), task.skipped) for task in splits] == [(train, []), (dev, [])]


def test_the_other_real_samples_are_read_whole(real_data):
    coco, flickr = str(real_data / "coco"), str(real_data / "flickr")
    by_size = {
        "100 images, 500 captions": read("retrieval", coco),
        "436 questions": read("vqa", real_data / "vqa", images=coco),
        "1,146 items": read("entailment", real_data / "snli_ve", images=flickr),
        "100 images": read("classification", real_data / "classification"),
    }
    assert [(task.size(), task.skipped) for task in by_size.values()] == [
        (size, []) for size in by_size
    ]
    assert "tench" in by_size["100 images"].prompts[0][0]
