"""Finds the images that a user's own table names, and tells which of them are on --exclude."""

from collections.abc import Collection, Mapping
from functools import partial

from pipeline.planning.exclusions import pixel_digest_of
from pipeline.planning.tasks import PlanContext
from schemas.io.files import File
from schemas.io.image_finder import find_images
from schemas.runtime.threads import parallel_map

READING_THREADS = 8


def find_named_images(paths: Collection[str], table: File, context: PlanContext) -> dict[str, File]:
    """Returns the file of each path, which lies in a place of --images, or else beside the table.

    A missing or ambiguous image is a File without a URL, whose name says what is wrong.
    """
    flag = context.own_data.images
    urls = flag or (table.url.rpartition("/")[0],)
    found = [find_images(paths, url, partial(context.folder_at, url), bool(flag)) for url in urls]
    files = {path: _choose(path, [place[path] for place in found]) for path in sorted(paths)}
    for file in files.values():
        if file.name == file.url:  # it lies in no listed folder, so no fingerprint covers it yet
            context.watch(file.url)
    if files:
        count = sum(bool(file.url) for file in files.values())
        context.input_report.append(
            f"Found {count:,} of the {len(files):,} images named, in {', '.join(urls)}"
        )
    return files


def _choose(path: str, by_place: list[File | str]) -> File:
    """Returns a path's one file, given each place's file or its reason for having none."""
    files = list(dict.fromkeys(file for file in by_place if isinstance(file, File)))
    # train/1.jpg means the file in the place train/, even if the place val/ has a 1.jpg too.
    files = [file for file in files if f"/{file.name}".endswith(f"/{path}")] or files
    # As with one place, a file in --images wins over one elsewhere on this machine.
    files = [file for file in files if file.name != file.url] or files
    doubts = [reason for reason in by_place if isinstance(reason, str) and " could be " in reason]
    if len(files) == 1 and not doubts:
        return files[0]
    if len(files) > 1:
        doubts.append(f"{path} could be {files[0].name} or {files[1].name}")
    return File(f"{path} ({(doubts or by_place)[0]})", url="")


def pixel_digests(files: Mapping[str, File]) -> dict[str, int]:
    """Returns a hash of each readable image's pixels, by path.

    This decodes every image, because copies of a photo often differ in their metadata.
    """
    digests = dict(parallel_map(pixel_digest_of, set(files.values()), READING_THREADS))
    return {path: digest for path, file in files.items() if (digest := digests[file])}


def excluded_paths(
    files: Mapping[str, File], digests: Mapping[str, int], context: PlanContext
) -> set[str]:
    """Returns the paths whose image is on --exclude, or has the same pixels as one that is."""
    exclusions = context.excluded
    if not any(exclusions):
        return set()
    # The list may name the file that was found, or repeat the path as the table spells it.
    listed = {
        path
        for path, file in files.items()
        if exclusions.covers(file) or exclusions.covers(File(f"images/{path}", url=""))
    }
    listed_digests = {digests[path] for path in listed & digests.keys()} | exclusions.pixel_digests
    paths = listed | {path for path, digest in digests.items() if digest in listed_digests}
    context.stats.notes.append(f"--exclude keeps {len(paths):,} of its images out of training.")
    return paths
