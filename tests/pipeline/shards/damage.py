"""Ways to damage one shard of a finished build."""

import pyarrow.parquet as pq

from tests.support.helpers import write

SHARD = "coco/triplets-00000.tar"


def damage(folder, how):
    """Deletes SHARD, or cuts or alters it at its fourth record."""
    index = pq.read_table(folder / "index.parquet").to_pylist()
    offset = [row["offset"] for row in index if row["shard"] == SHARD][3]
    data = bytearray((folder / SHARD).read_bytes())
    if how == "deleted":
        (folder / SHARD).unlink()
    elif how == "flipped bit":
        data[offset + 2000] ^= 1
        write(folder / SHARD, data)
    else:
        end = {"cut between records": offset, "cut in a header": offset + 100}[how]
        write(folder / SHARD, data[:end])
