"""JSON files that state their format version."""

from typing import TypeVar

import msgspec

from schemas.errors import UserError, require
from schemas.io import storage

T = TypeVar("T")


class _Header(msgspec.Struct):
    format_version: int


def read_versioned(url: str, kind: type[T], newest: int) -> T:
    data = storage.read_bytes(url)
    try:
        version = msgspec.json.decode(data, type=_Header).format_version
        require(
            version <= newest,
            f"{url} has format version {version}, and this release reads up to {newest}. "
            "Upgrade knowledge-clip.",
        )
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise UserError(f"{url} is damaged, or not one of ours: {error}") from error


def encode_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write_json(url: str, value: object) -> None:
    storage.write_bytes(url, encode_json(value))
