"""Prints the images a second of open_clip's WebDataset loader, with its training transform."""

import sys
import time
from pathlib import Path


def main(shards: Path, batch_size: int, batches: int, warm_up: int, workers: int) -> None:
    import open_clip
    from open_clip_train.data import get_wds_dataset
    from open_clip_train.params import parse_args

    tars = "::".join(map(str, sorted(shards.glob("*.tar"))))
    flags = [f"--train-data={tars}", f"--batch-size={batch_size}", f"--workers={workers}"]
    options = parse_args([*flags, f"--train-num-samples={(warm_up + batches) * batch_size}"])
    options.world_size, options.rank = 1, 0
    transform, tokenizer = open_clip.image_transform(224, True), open_clip.get_tokenizer("ViT-B-32")
    traits = open_clip.get_model_traits(open_clip.create_model("ViT-B-32"))
    start = 0.0
    for step, _ in enumerate(
        get_wds_dataset(
            options, transform, True, tokenizer=tokenizer, model_traits=traits
        ).dataloader,
        1,
    ):
        if step == warm_up:
            start = time.perf_counter()
        elapsed = time.perf_counter() - start
    print((step - warm_up) * batch_size / elapsed)


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    main(Path(sys.argv[2]), *map(int, sys.argv[3:]))
