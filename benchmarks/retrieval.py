"""Time zero-shot retrieval beside a plain open_clip script: whole commands, both in fp32.

Example:

    KCLIP_REAL_DATA=samples python benchmarks/retrieval.py --checkpoint out/run
"""

import json
import sys
from pathlib import Path

import tyro
from measure import best_of, real_data


def main(split: str = "test", checkpoint: str | None = None, repeats: int = 2) -> None:
    """
    Args:
        split: Of the Flickr30K sample: train, val, test or all.
        checkpoint: Also time this trained model, whose fusion layers cannot be skipped.
        repeats: Of each command. The best counts.
    """
    data = real_data() / "flickr"
    plain = [sys.executable, Path(__file__).parent / "peers/plain_retrieval.py", data, split]
    command = [sys.executable, "-m", "trainer.evaluate", "retrieval", f"--data={data}"]
    command += [f"--split={split}", "--precision=fp32", "--json"]
    # As its own baseline, so that one model runs.
    both = [f"--checkpoint={checkpoint}", f"--baseline={checkpoint}", "--include-seen"]
    peer, ours, *trained = best_of(repeats, plain, command, *[command + both] * bool(checkpoint))
    result = json.loads(ours.output)
    gaps = [abs(result["checkpoint"][name] - x) for name, x in json.loads(peer.output).items()]
    figures = {
        "size": result["size"],
        "seconds": ours.seconds,
        "peer_seconds": peer.seconds,
        "ratio": round(peer.seconds / ours.seconds, 2),
        "largest_score_gap": round(max(gaps), 2),
    }
    for seconds, *_ in trained:
        figures |= {"trained_seconds": seconds, "trained_ratio": round(peer.seconds / seconds, 2)}
    print(json.dumps(figures))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
