"""What is particular to ImageNet: names for its WordNet ids, and labels for its flat val folder."""

import io
import re

from open_clip import IMAGENET_CLASSNAMES
from scipy.io import loadmat
from timm.data import ImageNetInfo

from schemas.archives import tar_members
from schemas.errors import require
from schemas.files import File
from schemas.folders import Folder
from schemas.tables import Table

TRUTH, META = "ILSVRC2012_validation_ground_truth.txt", "meta.mat"


def class_names() -> dict[str, str]:
    """CLIP's names, which tell the crane that flies from the one that lifts."""
    return dict(zip(sorted(ImageNetInfo().label_names()), IMAGENET_CLASSNAMES, strict=True))


def is_flat(file: File) -> bool:
    """A validation picture that has not been sorted into a class folder."""
    return bool(re.search(r"(?<!n\d{8})/ILSVRC2012_val_\d{8}\.\w+$", file.name))


def validation_classes(data: Folder) -> dict[str, str]:
    """Each picture's WordNet id, by its name's stem, from Kaggle's file or the devkit."""
    if solution := data.find(r"LOC_val_solution\.csv"):
        columns = {"image": ("imageid",), "boxes": ("predictionstring",)}
        rows = Table(solution, columns, required=list(columns))
        return {row.cells["image"]: row.cells["boxes"].partition(" ")[0] for row in rows}
    devkits = data.matching(r".*devkit.*\.(tar\.gz|tgz|tar)")
    members = (member for devkit in devkits for member in tar_members(devkit))
    files = {file.basename: file for file in (*members, *data.files)}
    require(
        TRUTH in files and META in files,
        f"ImageNet's val pictures are not in class folders, and {data.url} holds neither "
        "ILSVRC2012_devkit_t12.tar.gz nor LOC_val_solution.csv to label them.",
    )
    # The devkit's class numbers are not in the order of the WordNet ids.
    synsets = loadmat(io.BytesIO(files[META].read()), simplify_cells=True)["synsets"]
    wnids = {int(synset["ILSVRC2012_ID"]): synset["WNID"] for synset in synsets}
    numbers = enumerate(filter(str.strip, files[TRUTH].read_lines()), 1)
    return {f"ILSVRC2012_val_{line:08d}": wnids[int(number)] for line, number in numbers}
