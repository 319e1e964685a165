"""What is particular to ImageNet: names for its WordNet ids, and labels for its flat val folder."""

import io
import re

from open_clip import IMAGENET_CLASSNAMES
from scipy.io import loadmat
from timm.data import ImageNetInfo

from schemas.errors import require
from schemas.io.archives import TAR
from schemas.io.files import File
from schemas.io.folders import Folder
from schemas.io.tables import Table

TRUTH, META = "ILSVRC2012_validation_ground_truth.txt", "meta.mat"
DEVKIT, OTHER_DEVKIT = "ILSVRC2012_devkit_t12", r"devkit_t3|ILSVRC20(?!12)\d\d_devkit"


def class_names() -> dict[str, str]:
    """CLIP's names, which tell the crane that flies from the one that lifts."""
    return dict(zip(sorted(ImageNetInfo().label_names()), IMAGENET_CLASSNAMES, strict=True))


def is_needed(tar: File, split: str) -> bool:
    """Whether to list a tar's images. ImageNet's others are large, or of other tasks."""
    name = re.sub(f"{TAR}$", "", tar.basename)
    return (
        not name.startswith("ILSVRC")
        or name == f"ILSVRC2012_img_{'val' if split == 'dev' else split}"
        or (split == "all" and name in ("ILSVRC2012_img_train", "ILSVRC2012_img_val"))
    )


def is_flat(file: File) -> bool:
    """A validation image that has not been sorted into a class folder."""
    return bool(re.search(r"(?<!n\d{8})/ILSVRC2012_val_\d{8}\.\w+$", file.name))


def validation_classes(data: Folder) -> dict[str, str]:
    """Each image's WordNet id, by its name's stem, from Kaggle's file or the devkit."""
    if solution := data.find(r"LOC_val_solution\.csv"):
        columns = {"image": ("imageid",), "boxes": ("predictionstring",)}
        rows = Table(solution, columns, required=list(columns))
        return {row.cells["image"]: row.cells["boxes"].partition(" ")[0] for row in rows}
    packed = data.in_tars(lambda tar: tar.basename.startswith(DEVKIT))
    ours = [f for f in (*data.files, *packed) if not re.search(OTHER_DEVKIT, f.name)]
    truth, meta = (data.choose(f for f in ours if f.basename == name) for name in (TRUTH, META))
    require(
        truth and meta,
        f"ImageNet's val images are not in class folders, and {data.url} holds neither "
        "ILSVRC2012_devkit_t12.tar.gz nor LOC_val_solution.csv to label them.",
    )
    assert truth and meta
    # The devkit's class numbers are not in the order of the WordNet ids.
    synsets = loadmat(io.BytesIO(meta.read()), simplify_cells=True)["synsets"]
    wnids = {int(synset["ILSVRC2012_ID"]): synset["WNID"] for synset in synsets}
    numbers = enumerate(filter(str.strip, truth.read_lines()), 1)
    return {f"ILSVRC2012_val_{line:08d}": wnids[int(number)] for line, number in numbers}
