import pyarrow.parquet as pq

from schemas.io import storage
from schemas.shard_reader import ShardReader


def test_records_come_in_the_order_asked_for_with_one_request_for_each_run(shards, monkeypatch):
    reader = ShardReader(str(shards))
    keys = pq.read_table(shards / "index.parquet")["key"].to_pylist()
    boundary = reader.manifest.shards[0].records  # the first record of the second shard
    runs = [[2, 3, 4], [4], [0, 1], [boundary - 1], [boundary, boundary + 1]]
    numbers = [number for run in runs for number in run]

    requests = []
    read_bytes = storage.read_bytes

    def counting_read(*arguments):
        requests.append(arguments)
        return read_bytes(*arguments)

    monkeypatch.setattr(storage, "read_bytes", counting_read)
    assert [key for key, _ in reader.read(numbers)] == [keys[number] for number in numbers]
    assert len(requests) == len(runs)
    assert list(reader.read([])) == []
