"""Reads CC3M, as img2dataset writes it or as the cc3m-wds tars, which have the same layout."""

from shlex import quote

from pipeline.planning.tasks import Plan, PlanContext
from pipeline.sources.img2dataset import VALIDATION_NAME, locate_shards, plan_shards
from schemas.io.files import File
from schemas.io.folders import Folder


def locate(context: PlanContext) -> list[File]:
    return locate_shards(context.folder("cc3m"), _download_advice)


def plan(context: PlanContext, _located: list[File]) -> Plan:
    return plan_shards("cc3m", context.folder("cc3m"), context)


def _download_advice(folder: Folder) -> str:
    """Returns the error for a folder without images. CC3M's own TSV gets the commands to run."""
    tsvs = [file for file in folder.matching(r".*\.tsv") if not VALIDATION_NAME.search(file.name)]
    if not tsvs:
        return f"{folder.url} holds no cc3m-train-*.tar and no training output of img2dataset."
    with tsvs[0].open() as stream:
        has_header = b"://" not in stream.readline(1 << 16)
    tsv = quote(tsvs[0].url.removeprefix("file://"))
    url_list = tsv if has_header else "cc3m-with-header.tsv"
    add_header = "" if has_header else f"  (printf 'caption\\turl\\n'; cat {tsv}) > {url_list}\n"
    return (
        f"{tsvs[0].name} lists addresses and holds no images. Fetch them first:\n"
        f"{add_header}"
        f"  img2dataset --url_list {url_list} --input_format tsv --url_col url --caption_col "
        f"caption --output_format webdataset --output_folder {quote(folder.url)} --image_size 256 "
        "--resize_mode keep_ratio --resize_only_if_bigger True --encode_quality 98"
    )
