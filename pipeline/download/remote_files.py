"""Where each data set is published, with sizes and checksums where they are known."""

from typing import NamedTuple


class RemoteFile(NamedTuple):
    """A published file. A download is checked against its size in bytes and its checksum."""

    url: str
    size: int | None = None
    sha256: str | None = None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


_COCO = "http://images.cocodataset.org"
_GENOME = "https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset"
_GENOME_IMAGES = "https://cs.stanford.edu/people/rak248/VG_100K_2"
_CC3M = "https://huggingface.co/datasets/pixparse/cc3m-wds/resolve/main"
FILES = {
    "visual_genome": [
        RemoteFile(f"{_GENOME}/image_data.json.zip", 1_780_854),
        RemoteFile(f"{_GENOME}/relationships.json.zip"),
        RemoteFile(f"{_GENOME}/attributes.json.zip"),
        RemoteFile(f"{_GENOME}/relationship_alias.txt", 122_102),
        RemoteFile(f"{_GENOME_IMAGES}/images.zip", 9_731_705_982),
        RemoteFile(f"{_GENOME_IMAGES}/images2.zip", 5_471_658_058),
    ],
    "conceptnet": [
        RemoteFile(
            "https://s3.amazonaws.com/conceptnet/downloads/2019/edges/"
            "conceptnet-assertions-5.7.0.csv.gz",
            497_963_447,
            "accd65fe94038584295574ddc26e1500c1919c8c4532bf771811cafd0948af7e",
        )
    ],
    "cc3m": [RemoteFile(f"{_CC3M}/cc3m-train-{number:04d}.tar") for number in range(576)],
    "coco": [
        RemoteFile(f"{_COCO}/annotations/annotations_trainval2017.zip"),
        RemoteFile("https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip"),
        RemoteFile(f"{_COCO}/zips/val2017.zip"),
        RemoteFile(f"{_COCO}/zips/train2017.zip"),
    ],
}
