"""CC3M in each of its forms, and what happens to broken input shards."""

import shlex
import shutil
import subprocess

import pytest
from PIL import Image

from pipeline.synthetic.formats import pack
from tests.support.helpers import (
    build,
    contents,
    encoded,
    refusal,
    rejects,
    report,
    triplets,
    write,
)

JPEG = encoded(Image.new("RGB", (60, 40), "blue"))


def build_cc3m(tmp_path, files):
    """Builds from a cc3m/ folder that holds these files, by name."""
    for name, data in files.items():
        write(tmp_path / "data/cc3m" / name, data)
    return build(tmp_path / "data", tmp_path / "shards")


def tar(captions):
    """Returns a WebDataset tar with one sample for each caption."""
    members = {}
    for key, caption in enumerate(captions):
        members |= {f"{key:09d}.jpg": JPEG, f"{key:09d}.txt": caption.encode()}
    return pack(".tar", members)


def test_wds_tars_need_no_json_may_repeat_keys_and_leave_validation_out(tmp_path):
    files = {
        "cc3m-train-0000.tar": tar(['"one', "two\r\n"]),
        "cc3m-train-0001.tar": tar(["\ufeffthree"]),
        "cc3m-validation-0000.tar": tar(["never"]),
    }
    pairs = triplets(build_cc3m(tmp_path, files), "cc3m")
    assert sorted(r["tail"]["texts"][0] for r in pairs) == ['"one', "three", "two"]
    assert len({r["head"]["id"] for r in pairs}) == 3


def test_incomplete_samples_are_rejected(tmp_path):
    members = {"0.jpg": JPEG, "0.txt": b"kept", "1.jpg": JPEG, "2.txt": b"no image"}
    members |= {"3.jpg": JPEG, "3.txt": "café".encode("latin-1")}
    shards = build_cc3m(tmp_path, {"00000.tar": pack(".tar", members)})
    assert [(r["place"], r["reason"]) for r in rejects(shards)] == [
        ("1", "caption_missing"),
        ("2", "image_missing"),
        ("3", "not_utf8"),
    ]


@pytest.mark.parametrize("cut", [0, 100, 2560, 2560 + 512, 2560 + 700])
def test_a_cut_tar_stops_the_build_wherever_it_is_cut(tmp_path, cut):
    whole = tar(["one", "two", "three"])
    assert whole[2560:].startswith(b"000000001.jpg")  # so 2560 is between two samples
    assert "cc3m/00000.tar" in refusal(build_cc3m, tmp_path, {"00000.tar": whole[:cut]})
    assert not (tmp_path / "shards/manifest.json").exists()


@pytest.mark.parametrize("header", ["", "caption\turl\n"])
def test_the_bare_tsv_gets_the_command_to_run(tmp_path, header):
    row = '"a dog\thttp://127.0.0.1/1.jpg\n'
    message = refusal(build_cc3m, tmp_path / "my $data", {"Train_GCC-training.tsv": header + row})
    *preparation, command = message.splitlines()[1:]
    subprocess.run(["bash", "-c", "\n".join(preparation)], cwd=tmp_path, check=True)
    words = shlex.split(command)
    assert words[0] == "img2dataset"
    assert (tmp_path / words[words.index("--url_list") + 1]).read_text() == "caption\turl\n" + row


def test_img2datasets_three_forms_give_the_same_shard(real_data, tmp_path):
    stored = []
    for form in ("cc3m", "cc3m_forms/files", "cc3m_forms/parquet"):
        shutil.copytree(real_data / form, tmp_path / form / "data/cc3m")
        shards = build(tmp_path / form / "data", tmp_path / form / "shards")
        assert report(shards, "cc3m")["counts"]["triplets"] == 24
        stored.append({r["head"]["id"]: r["members"] for r in triplets(shards, "cc3m")})
    assert stored[0] == stored[1] == stored[2]
    assert report(shards, "cc3m")["left_out"] == {"not_downloaded": 3}


def test_metadata_without_its_tar_is_not_taken_for_an_empty_shard(real_data, tmp_path):
    files = contents(real_data / "cc3m", "*.parquet")
    assert "00000.parquet holds no images" in refusal(build_cc3m, tmp_path, files)
