"""Finds a task's files in --data and --images, checks its images, and lists what is unusable."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from posixpath import splitext

from schemas.errors import require
from schemas.image_ids import ImageId, content_id
from schemas.io import storage
from schemas.io.archives import TAR_SUFFIX
from schemas.io.files import File
from schemas.io.folders import Folder, depth, split_off_copies
from schemas.io.image_finder import find_images
from schemas.io.images import BadImage, Pixels, looks_like_image, open_image, resize_and_crop_exact
from schemas.io.photo_sets import PhotoSet
from schemas.io.row_stats import RowStats
from schemas.io.tables import TABLE_NAME_PATTERN, WORKBOOK_SUFFIXES, Columns, Row, Table
from trainer.config.tasks import TaskData
from trainer.engine.ranks import World
from trainer.model.queries import LazyImage

# Archives that are not opened: other formats, a zip in any archive, and a tar in a tar.
UNOPENED_ARCHIVE = (
    rf".*\.(7z|rar|tar\.(bz2|xz|zst))|.*(\.zip|{TAR_SUFFIX})/.*\.zip|.*{TAR_SUFFIX}/.*{TAR_SUFFIX}"
)
FEW_SKIPS = 3  # this many bad rows never stop a run, however small the task


class TaskFiles:
    """The folders of --data and --images, with a record of what was read and skipped in them."""

    def __init__(self, options: TaskData) -> None:
        self.options = options
        for flag, url in (("--data", options.data), ("--images", options.images)):
            require(url is None or storage.exists(url), f"{flag} {url} does not exist.")
        self.data = Folder(options.data)
        name = self.data.name.lower()
        is_table = re.fullmatch(TABLE_NAME_PATTERN, name) or name.endswith(WORKBOOK_SUFFIXES)
        self.table = self.data.only_file if is_table else None  # if --data is itself a table
        data_folder = self.table.url.rpartition("/")[0] if self.table else options.data
        self._images_url = options.images or data_folder
        self.stats = RowStats()
        self.public_ids: dict[File, ImageId] = {}  # of the images that `public_images` found

    @cached_property
    def images(self) -> Folder:
        """The folder of the images. It is listed on first use, which can be slow."""
        return self.data if self._images_url == self.data.url else Folder(self._images_url)

    def all_images(self, wanted_tar: Callable[[File], object] = bool) -> list[File]:
        """Returns every image once, loose or packed, and lists the files that might hide more."""
        files = [*self.images.files, *self.images.members_of_tars(wanted_tar)]
        images, copies = split_off_copies(file for file in files if looks_like_image(file.name))
        if copies:
            self.images.note(f"Not reading {len(copies):,} packed images that also lie unpacked")
        for file in self.images.hidden:
            if looks_like_image(file.name):
                self.pass_over(file.name, "hidden")
        others = [file for file in files if not looks_like_image(file.name)]
        for file in others:
            if not file.url:
                self.pass_over(file.name, "a broken link, or no readable file")
            elif re.fullmatch(UNOPENED_ARCHIVE, file.name, re.IGNORECASE):
                self.pass_over(file.name, "an archive to unpack first")
        suffixes = Counter(splitext(file.name)[1].lower() or "no suffix" for file in others)
        counts = [f"{count:,} {suffix}" for suffix, count in suffixes.most_common(8)]
        also = f"; also there: {', '.join(counts)}" if counts else ""
        self.images.note(f"Reading {self.images.url}: {len(images):,} images{also}")
        return sorted(images, key=lambda file: file.name)

    def public_images(self, photo_set: PhotoSet, ids: Collection[int]) -> dict[int, File]:
        """Returns the images of a public data set, such as COCO, by their ids.

        Tars are slow to list. None is opened if official folders hold all of the `ids`, and only
        those at the top are if other folders hold them all.
        """
        wanted = set(ids)
        loose = {file: photo_set.number(file.basename) for file in self.images.files}
        all_loose = wanted <= set(loose.values())
        all_official = wanted <= {id for file, id in loose.items() if photo_set.is_official(file)}

        def is_needed(tar: File) -> bool:
            return not all_loose or (not all_official and depth(tar) <= 1)

        images = photo_set.find(self.images, self.images.members_of_tars(is_needed), wanted)
        require(
            images or not wanted,
            f"{self.images.url} holds no {photo_set.title} images of this task. Give --images.",
        )
        self.public_ids = {file: (photo_set.collection, id) for id, file in images.items()}
        return images

    def named_images(self, cells: Iterable[str]) -> dict[str, File | str]:
        """Returns, for each cell of a table, the image that it names or why there is none."""
        names = set(filter(None, cells))
        images = find_images(
            names, self._images_url, lambda: self.images, bool(self.options.images)
        )
        return images | {"": "it names no image"}

    def check_images(self, images: list[tuple[str, File]], world: World) -> dict[File, ImageId]:
        """Returns the hash of each valid image, and skips each place that names another.

        `images` are pairs of a place, as `skip` takes it, and a file. Ranks share the work.
        """
        share = list(dict.fromkeys(file for _, file in images))[world.rank :: world.size]
        with ThreadPoolExecutor() as pool:
            results = list(zip(share, pool.map(_hash_or_fault, share), strict=True))
        checked = dict(world.all_gather_object(results))
        for place, file in images:
            if isinstance(fault := checked[file], str):
                self.skip(place, f"{fault}: {file.name}")
        return {file: digest for file, digest in checked.items() if not isinstance(digest, str)}

    def read_table(self, file: File, columns: Columns, required: Sequence[str]) -> list[Row]:
        """Reads a user's table, and notes which column was taken for what."""
        table = Table(file, columns, required, self.options.columns)
        rows = list(table)
        self.data.note(table.input_report())
        return rows

    def skip(self, place: str, reason: str) -> None:
        """Records a bad row or image, which counts towards --max-skipped."""
        self.stats.reject("", place, reason)

    def pass_over(self, name: str, reason: str) -> None:
        """Records a file that seems to belong to the task but is not read. It costs no row."""
        self.stats.reject(name, "", reason, rows=0)

    def input_report(self, max_skips: int | None = None) -> str:
        """Returns lines that say which files were read, and list up to `max_skips` skips."""
        images = vars(self).get("images", self.data)  # without listing a folder that was not used
        lines = list(self.data.input_report | images.input_report)
        skips = self.stats.reject_notes()
        lines += [f"Skipped {place}: {reason}" for place, reason in skips[:max_skips]]
        if max_skips and len(skips) > max_skips:
            lines.append(f"These are the first {max_skips} of {len(skips):,}.")
        return "\n".join(lines)

    def check_skips(self, kept: int, split: str, world: World) -> None:
        """Counts the skipped rows aloud, and stops if they exceed --max-skipped or none is kept."""
        skipped = self.stats.rejected().total()
        total = self.stats.read = kept + skipped
        require(total, f"{self.options.data} holds nothing of the split '{split}'.")
        if self.stats.rejects:
            passed_over = len(self.stats.rejects) - skipped
            others = f", and {passed_over:,} other files" if passed_over else ""
            world.say(f"Skipped {skipped:,} of {total:,} items{others}.")
        require(kept, f"none of the {total:,} items can be used. Check --data and --images.")
        require(
            skipped <= FEW_SKIPS or not self.stats.exceeds(self.options.max_skipped),
            f"{skipped:,} of {total:,} items have a bad row or image. Check --data and --images, "
            "or raise --max-skipped to go on without them.",
        )


def lazy_image(file: File) -> LazyImage:
    """Returns an image that is read when the model needs it, and resized as open_clip does."""
    return LazyImage(file, partial(_load, file))


def _hash_or_fault(file: File) -> ImageId | str:
    try:
        open_image(data := file.read_image())
    except BadImage as fault:
        return str(fault)
    return content_id(data)


def _load(file: File, size: int) -> Pixels:
    return resize_and_crop_exact(open_image(file.read()), size)
