"""Peak memory of evaluation at the official sizes, with the tiny model on synthetic items."""

import json
import random
import sys
import tempfile
from pathlib import Path

from measure import measure
from PIL import Image

WORDS = ["red", "dog", "what", "is", "the", "left", "of", "a", "big", "tree", "how", "many"]


def text(words: int) -> str:
    return " ".join(random.choices(WORDS, k=words))


def write_inputs(root: Path) -> None:
    random.seed(0)
    for id in range(40_504):
        Image.new("RGB", (48, 48), id * 411).save(root / f"{id:012d}.jpg")
    images = [
        {
            "filename": f"{id:012d}.jpg",
            "split": "test",
            "sentences": [{"raw": text(10)} for _ in range(5)],
        }
        for id in range(5000)
    ]
    (root / "dataset_coco.json").write_text(json.dumps({"images": images}))
    questions = [
        {"question_id": n, "image_id": n % 40_504, "question": text(5)} for n in range(214_354)
    ]
    annotations = [
        {"question_id": n, "answer_type": "other", "multiple_choice_answer": (answer := text(4))}
        | {"answers": [{"answer": answer}] * 10}
        for n in range(214_354)
    ]
    name = "v2_OpenEnded_mscoco_val2014_questions.json"
    (root / name).write_text(json.dumps({"questions": questions}))
    for part in ("train2014", "val2014"):
        name = f"v2_mscoco_{part}_annotations.json"
        (root / name).write_text(json.dumps({"annotations": annotations}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for task in ("retrieval", "vqa"):
            flags = [task, f"--data={folder}", "--backbone=tiny", "--json"]
            run = measure([sys.executable, "-m", "trainer.evaluate", *flags])
            size = json.loads(run.output)["size"]
            print(json.dumps({"size": size, "seconds": run.seconds, "peak_gb": run.peak_gb}))
