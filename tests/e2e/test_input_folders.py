"""The commands find their input in folders as they lie on real disks, beside unrelated files."""

import io
import json
import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from pipeline.synthetic.formats import pack, write_world
from schemas.errors import UserError
from tests.support.helpers import (
    build,
    contents,
    edit_json,
    encoded,
    photo,
    photos,
    records,
    refusal,
    triplets,
    write,
)
from tests.support.task_readers import read, summary
from trainer import embed

MASK = encoded(Image.new("RGB", (30, 30), "red"), "PNG")


@pytest.fixture(scope="module")
def clean_data(tmp_path_factory):
    """The unpacked synthetic data sets, with nothing beside them. Tests change only copies."""
    root = tmp_path_factory.mktemp("clean")
    write_world(root, images=24, packed=False)
    return root


@pytest.fixture(scope="module")
def clean_build(clean_data, tmp_path_factory):
    """The bytes of each file that is built from `clean_data`."""
    return contents(build(clean_data, tmp_path_factory.mktemp("clean_build") / "shards"))


@pytest.mark.parametrize(
    "mask", ["panoptic_train2017/{}.png", "annotations/train2017/{}.png", "depth/{}.jpg"]
)
def test_masks_beside_coco_are_not_stored(clean_data, clean_build, tmp_path, mask):
    coco = shutil.copytree(clean_data / "coco", tmp_path / "data/coco")
    for path in list(coco.glob("train2017/*.jpg")):
        write(coco / mask.format(path.stem), MASK)
    stored = contents(build(coco.parent, tmp_path / "shards", "--sources=coco"), "coco/*")
    assert stored == {name: data for name, data in clean_build.items() if name.startswith("coco/")}


def test_masks_are_not_scored_and_two_unofficial_folders_are_not_chosen_between(tasks, tmp_path):
    coco = shutil.copytree(tasks / "coco", tmp_path / "coco")
    expected = summary(read("vqa", tasks / "vqa", images=str(coco)))
    for path in list(coco.glob("val2014/*")):
        write(coco / "masks" / path.name, MASK)
    assert summary(read("vqa", tasks / "vqa", images=str(coco))) == expected
    (coco / "val2014").rename(coco / "photos")
    with pytest.raises(UserError, match=r"masks/\S+ and coco/photos/\S+ differ.*--images"):
        read("vqa", tasks / "vqa", images=str(coco))


def test_cocos_names_are_not_flickrs_ids(tasks):
    with pytest.raises(UserError, match="holds no Flickr30K images"):
        read("entailment", tasks / "snli_ve", images=str(tasks / "coco"))


def test_a_number_is_a_public_id_only_in_an_official_folder(tmp_path):
    names = ["mine/20005.jpg", "mine/000000000009.jpg", "flickr30k-images/20006.jpg"]
    table = write(photos(tmp_path, *names) / "t.csv", "image,text\n" + ",x\n".join([*names, ""]))
    task = read("retrieval", table)
    public_ids = [task.ids(example.file)[1:] for example in task.examples]  # after the content id
    assert public_ids == [[], [], [("flickr", 20006)]]


# Unrelated files whose names resemble those of the data sets.
LOOKALIKES = [
    "coco/panoptic_train2017/000000000003.png",
    "coco/old/captions_train2017.json",
    "coco/thumbs/000000000004.jpg",
    "visual_genome/relationships_backup.json",
    "visual_genome/viz/5.jpg",
    "conceptnet/my-assertions.csv",
    "cc3m/backup.tar",
    "cc3m/previews/1.jpg",
    "visualsem/images_features.tgz",
    "visualsem/glosses.tgz",
    "visualsem/nodes.json",
    "visualsem/tuples.json",
]
FOLDERS = ["", "annotations/", "train2017/", "a/b/", "00000/", "VG_100K/", "images/"]
NAMES = ["notes.txt", "1.png", "000000000005.png", "data.json", "x.parquet", "README", ".DS_Store"]


@settings(max_examples=12)
@given(
    st.sets(
        st.sampled_from(LOOKALIKES)
        | st.builds(
            "{}/{}{}".format,
            st.sampled_from(["coco", "visual_genome", "conceptnet", "visualsem"]),
            st.sampled_from(FOLDERS),
            st.sampled_from(NAMES),
        ),
        min_size=1,
    )
)
@example(set(LOOKALIKES) - {"coco/old/captions_train2017.json"})
@pytest.mark.slow
def test_an_unrelated_file_changes_nothing_or_is_named_in_a_refusal(
    clean_data, clean_build, tmp_path_factory, names
):
    root = tmp_path_factory.mktemp("unrelated")
    data = shutil.copytree(clean_data, root / "data")
    for name in names:
        is_tar = name.endswith((".tar", ".tgz"))
        write(data / name, pack(name, {"0.jpg": MASK, "0.txt": b"x"}) if is_tar else MASK)
    try:
        assert contents(build(data, root / "shards")) == clean_build
    except SystemExit as stop:
        assert "coco/old/captions_train2017.json" in stop.code


def test_visualsem_v2_is_not_mixed_with_files_of_the_first_release(world, shards, tmp_path):
    folder = shutil.copytree(world / "visualsem", tmp_path / "data/visualsem")
    ids = json.loads((folder / "nodes.v2.json").read_text())
    older = json.dumps([{id: {"en": ["of the first release"]}} for id in ids]).encode()
    for name in ("glosses.tgz", "glosses.sentencebert.v2.tgz", "images.features.tgz"):
        write(folder / name, pack(name, {"gloss_files/nodes.glosses.json": older}))
    write(folder / "gloss_files/nodes.glosses.json", older)
    built = build(folder.parent, tmp_path / "shards", "--held-out=0.2", "--images-per-shard=100")
    assert contents(built, "visualsem/*") == contents(shards, "visualsem/*")
    (folder / "tuples.v2.json").rename(folder / "tuples.json")
    assert "tuples.v2.json to go with" in refusal(build, folder.parent, tmp_path / "mixed")


def test_visualsems_has_a_is_stored_as_part_or_kind(clean_data, tmp_path):
    def change(tuples):
        for link in (link for links in tuples.values() for link in links):
            link["r"] = "HasA"

    folder = shutil.copytree(clean_data / "visualsem", tmp_path / "data/visualsem")
    edit_json(folder / "tuples.v2.json", change)
    stored = triplets(build(folder.parent, tmp_path / "shards", "--sources=visualsem"), "visualsem")
    assert {record["relation"] for record in stored} == {"has the part or kind"}


def test_a_copy_of_a_cc3m_shard_is_used_once_and_a_broken_link_stops_the_build(world, tmp_path):
    folder = shutil.copytree(world / "cc3m", tmp_path / "data/cc3m")
    write(folder / "backup/00000.tar", (folder / "00000.tar").read_bytes())
    assert len(records(build(folder.parent, tmp_path / "shards"), "cc3m/*.tar")) == 60
    (folder / "00002.tar").symlink_to(tmp_path / "gone")
    assert "00002.tar cannot be read" in refusal(build, folder.parent, tmp_path / "more")


def test_an_snli_folder_is_not_read_as_a_glue_task(tmp_path):
    header = "sentence1\tsentence2\tgold_label\n"
    write(tmp_path / "SNLI/dev.tsv", header + "of\tsnli\tneutral\n")
    write(tmp_path / "MNLI/dev_matched.tsv", header + "of\tmnli\tneutral\n")
    write(tmp_path / "SST-2/dev.tsv", "sentence\tlabel\nwarm\t1\n")
    assert summary(read("glue", tmp_path, subset="MNLI")) == [(("of", "mnli"), 2, None)]
    assert summary(read("glue", tmp_path, subset="SST-2")) == [(("warm",), 1, None)]
    with pytest.raises(UserError, match=r"no dev\.tsv of MNLI"):
        read("glue", tmp_path / "SNLI", subset="MNLI")


@pytest.mark.parametrize("packed", [True, False])
def test_imagenets_other_devkit_does_not_label_its_images(tmp_path, packed):
    wnids = ["n01440764", "n01443537"]
    for name, order in (("t12", wnids), ("t3", wnids[::-1])):
        synsets = np.array(list(enumerate(order, 1)), [("ILSVRC2012_ID", "O"), ("WNID", "O")])
        savemat(meta := io.BytesIO(), {"synsets": synsets})
        files = {"meta.mat": meta.getvalue(), "ILSVRC2012_validation_ground_truth.txt": b"1\n2\n"}
        files = {f"ILSVRC2012_devkit_{name}/data/{file}": data for file, data in files.items()}
        archive = {f"ILSVRC2012_devkit_{name}.tar.gz": pack(".tgz", files)}
        for file, data in (archive if packed else files).items():
            write(tmp_path / file, data)
    photos(tmp_path, "val/ILSVRC2012_val_00000001.JPEG", "val/ILSVRC2012_val_00000002.JPEG")
    assert [example.label for example in read("classification", tmp_path).examples] == [0, 1]


def classes_of(data, **options):
    """Returns the split that classification reads, and the sorted classes of its images."""
    task = read("classification", data, **options)
    return task.split, sorted(task.classes[example.label] for example in task.examples)


def test_a_class_may_be_called_train(tmp_path):
    names = [f"{split}/{name}/1.png" for split in ("train", "val") for name in ("bus", "train")]
    data = photos(tmp_path / "test", *names, "val/train/more/2.png")
    assert classes_of(data) == ("val", ["bus", "train", "train"])
    assert classes_of(data, training=True) == ("train", ["bus", "train"])
    assert classes_of(data / "train") == ("train", ["bus", "train"])
    flat = shutil.copytree(data / "train", tmp_path / "vehicles")
    assert classes_of(flat) == ("all", ["bus", "train"])
    nested = shutil.copytree(data / "val", tmp_path / "nested")
    with pytest.raises(UserError, match=r"nested/train/ could be a split, or a class.*--split"):
        classes_of(nested)
    assert classes_of(nested, split="all") == ("all", ["bus", "train", "train"])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a/val/x/1.png", "a/val/y/1.png", "b/val/x/1.png"], "could each be the split"),
        (["seg_a/x/1.png", "seg_a/y/1.png", "seg_b/x/1.png"], "or a folder of classes"),
        (["train/x/1.png", "train/y/1.png", "val/images/1.png"], "Sort them into class folders"),
        (["a/a/x/1.png", "a/a/y/1.png", "b/b/x/1.png"], "or a folder of classes"),
        (["train/1.png", "val/1.png", "unlabelled/1.png"], "no class folders"),
    ],
)
def test_ambiguous_class_folders_are_refused(tmp_path, names, cause):
    with pytest.raises(UserError, match=cause):
        classes_of(photos(tmp_path / "data", *names))


def test_the_parts_of_a_download_are_not_the_classes(tmp_path):
    for part in (1, 2):
        members = {f"pets/{name}/{part}.png": photo(part) for name in ("cat", "dog")}
        write(tmp_path / f"pets-00{part}.zip", pack(".zip", members))
    assert classes_of(tmp_path) == ("all", ["cat", "cat", "dog", "dog"])


def test_loose_depth_maps_do_not_stand_in_for_packed_photos(tasks, tmp_path):
    flickr = tasks / "flickr"
    expected = summary(read("retrieval", flickr))
    write(tmp_path / "images.tar", pack(".tar", contents(flickr, "*/*.jpg")))
    shutil.copy(flickr / "dataset_flickr30k.json", tmp_path)
    for name in [*(f"depth/{path.name}" for path in flickr.glob("*/*.jpg")), "a/1.jpg"]:
        write(tmp_path / name, MASK)
    write(tmp_path / "b/1.jpg", b"another")
    assert summary(read("retrieval", tmp_path)) == expected
    table = write(tmp_path / "t.csv", "image,text\n200000.jpg,x\ndepth/200001.jpg,y\n")
    assert "could be" in read("retrieval", table).skipped[0].reason


def test_a_loose_image_hides_no_tar_and_an_unpacked_one_counts_once(tmp_path):
    members = {f"val/{'ab'[n % 2]}/{n}.png": photo(n) for n in range(40)}
    write(tmp_path / "set.tar", pack(".tar", members))
    write(tmp_path / "cover.png", photo(99))
    write(tmp_path / "set/val/a/0.png", photo(0))
    task = read("classification", tmp_path)
    assert len(task.examples) == 40
    assert [place.rpartition("/")[2] for place, _ in task.skipped] == ["cover.png"]
    table = write(tmp_path / "t.csv", "image,text\ncover.png,x\nb/1.png,y\n")
    assert [data for _, _, data in summary(read("retrieval", table))] == [photo(99), photo(1)]


def test_every_file_that_looks_like_an_image_is_embedded_or_listed(tmp_path, capsys):
    used = ["a.jfif", "two\nlines.png", "x::y.png", "[1]*.png", "ends.png ", "sub/é#?.PNG"]
    data = photos(tmp_path / "in", *used, ".hidden.png", "raw.NEF", "._a.jfif")
    write(data / os.fsdecode(b"caf\xe9.png"), photo(20))
    write(data / "more.tar", pack(".tar", {"packed.png": photo(21)}))
    write(data / "more.7z", b"7z")
    for name, target in {"gone.png": "nowhere", "lost": "nowhere", "sub/up": ".."}.items():
        (data / name).symlink_to(target)
    os.mkfifo(data / "pipe.png")
    embed.main([f"--data={data}", f"--output={tmp_path}/e.parquet", "--backbone=tiny"])
    items = pq.read_table(tmp_path / "e.parquet")["item"].to_pylist()
    assert sorted(items) == sorted([*used, "caf\\xe9.png", "more.tar/packed.png"])
    log = capsys.readouterr().err
    listed = [".hidden.png", "raw.NEF", "gone.png", "lost", "pipe.png", "more.7z"]
    assert all(f"{name}: " in log for name in listed)
    assert "skipped 6." in log


def test_two_links_to_one_folder_and_links_in_a_tar_are_all_followed(tmp_path):
    store = photos(tmp_path / "store", "1.png")
    data = photos(tmp_path / "data", "val/b/1.png")
    for split in ("train", "val"):
        (data / split).mkdir(exist_ok=True)
        (data / split / "a").symlink_to(store)
    assert classes_of(data) == ("val", ["a", "b"])
    os.link(data / "val/b/1.png", data / "val/b/2.png")
    (data / "val/a").unlink()
    (data / "val/c").mkdir()
    (data / "val/c/3.png").symlink_to("../b/1.png")
    archive = shutil.make_archive(tmp_path / "packed", "tar", data, "val")
    assert classes_of(archive) == ("val", ["b", "b", "c"])


def test_a_folder_gives_its_one_table_of_captions_and_never_one_of_two(tmp_path, capsys):
    write(photos(tmp_path, "Images/1.png") / "captions.txt", "image,caption\n1.png,a mug\n")
    write(tmp_path / "prices.csv", "sku,price\n1,2\n")
    assert read("retrieval", tmp_path).size() == "1 images, 1 captions"
    log = capsys.readouterr().err
    assert "text from column 'caption'" in log
    assert "Images/1.png, 'a mug'" in log
    table = write(tmp_path / "more.csv", "photo,title,description\n1.png,mug,a clay mug\n")
    with pytest.raises(UserError, match="'title' and 'description'"):
        read("retrieval", table)
    assert read("retrieval", table, columns=("text=Title",)).examples[0].texts == ("mug",)
    write(table, "photo,title\n1.png,mug\n")
    with pytest.raises(UserError, match="Give the table itself as --data"):
        read("retrieval", tmp_path)
