"""ImageNet's special cases: names for its WordNet ids, and labels for its flat val folder."""

import io
import re

from open_clip import IMAGENET_CLASSNAMES
from scipy.io import loadmat
from timm.data import ImageNetInfo

from schemas.errors import UserError
from schemas.io.archives import TAR_SUFFIX
from schemas.io.files import File
from schemas.io.folders import Folder
from schemas.io.tables import Table

DEVKIT = "ILSVRC2012_devkit_t12"
DEVKIT_FILES = ("ILSVRC2012_validation_ground_truth.txt", "meta.mat")
OTHER_DEVKIT = r"devkit_t3|ILSVRC20(?!12)\d\d_devkit"  # these have files of the same names
IMAGE_TARS = {"train": ["train"], "dev": ["val"], "test": ["test"], "all": ["train", "val"]}


def class_names() -> dict[str, str]:
    """Returns CLIP's name for each WordNet id. Those tell "crane bird" from the machine."""
    return dict(zip(sorted(ImageNetInfo().label_names()), IMAGENET_CLASSNAMES, strict=True))


def is_needed(tar: File, split: str) -> bool:
    """Returns whether to list a tar. ImageNet's other tars are large, or belong to other tasks."""
    name = re.sub(f"{TAR_SUFFIX}$", "", tar.basename)
    needed = [f"ILSVRC2012_img_{part}" for part in IMAGE_TARS.get(split, [split])]
    return name in needed or not name.startswith("ILSVRC")


def is_flat(file: File) -> bool:
    """Returns whether this is a validation image that has not been sorted into a class folder."""
    return bool(re.search(r"(?<!n\d{8})/ILSVRC2012_val_\d{8}\.\w+$", file.name))


def validation_classes(data: Folder) -> dict[str, str]:
    """Returns each validation image's WordNet id by its stem, from Kaggle's file or the devkit."""
    if solution := data.find(r"LOC_val_solution\.csv"):
        columns = {"image": ("imageid",), "boxes": ("predictionstring",)}
        rows = Table(solution, columns, required=list(columns))
        return {row.cells["image"]: row.cells["boxes"].partition(" ")[0] for row in rows}
    packed = data.members_of_tars(lambda tar: tar.basename.startswith(DEVKIT))
    files = [f for f in (*data.files, *packed) if not re.search(OTHER_DEVKIT, f.name)]
    truth, meta = (data.choose(f for f in files if f.basename == name) for name in DEVKIT_FILES)
    if not (truth and meta):
        raise UserError(
            f"ImageNet's val images are not in class folders, and {data.url} holds neither "
            f"{DEVKIT}.tar.gz nor LOC_val_solution.csv to label them."
        )
    # The devkit's class numbers are not in the order of the WordNet ids.
    synsets = loadmat(io.BytesIO(meta.read()), simplify_cells=True)["synsets"]
    wnids = {int(synset["ILSVRC2012_ID"]): synset["WNID"] for synset in synsets}
    numbers = enumerate(filter(str.strip, truth.read_lines()), 1)
    return {f"ILSVRC2012_val_{line:08d}": wnids[int(number)] for line, number in numbers}
