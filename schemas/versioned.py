"""Reads and writes JSON files that state their format version, as manifests and checkpoints do."""

import msgspec

from schemas.errors import UserError, require
from schemas.io import storage


class _Header(msgspec.Struct):
    """The one field that every version has."""

    format_version: int


def read_versioned[T](url: str, kind: type[T], newest: int) -> T:
    """Reads a JSON file as `kind`, unless its format version is above `newest`.

    The version is read first, so that a newer file is not reported as a damaged one.
    """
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
    """Returns the value as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write_json(url: str, value: object) -> None:
    """Writes the value as indented JSON, atomically."""
    storage.write_bytes(url, encode_json(value))
