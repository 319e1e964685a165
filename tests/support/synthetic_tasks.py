"""Writes the synthetic world as the official files of each evaluation task."""

import json
from random import Random

from pipeline.synthetic import world
from pipeline.synthetic.world import COLOURS, FIGURES
from tests.support.helpers import write

WARM = ("red", "orange", "yellow", "pink")
COCO_SUBSETS = {"train": "train2014", "test": "val2014"}
SUGARCREPE_SUBSETS = (
    "add_att",
    "add_obj",
    "replace_att",
    "replace_obj",
    "replace_rel",
    "swap_att",
    "swap_obj",
)


def write_tasks(root, train=128, test=48):
    """Writes one folder for each task. Every image shows one figure, and no two are equal."""
    random = Random(0)
    drawn = [world.portrait(random.choice(FIGURES), random) for _ in range(2 * (train + test))]
    distinct = list({scene.placed[0]: scene for scene in drawn}.values())
    scenes_by_split = {
        "train": dict(enumerate(distinct[:train], 100_000)),
        "test": dict(enumerate(distinct[train : train + test], 200_000)),
    }
    for split, scenes in scenes_by_split.items():
        _write_images(root, split, scenes)
        _write_vqa(root / "vqa", COCO_SUBSETS[split], scenes)
        _write_snli_ve(root / f"snli_ve/snli_ve_{split}.jsonl", scenes)
    _write_karpathy(root / "flickr/dataset_flickr30k.json", scenes_by_split)
    _write_glue(root / "glue", random)
    _write_sugarcrepe(root / "sugarcrepe", scenes_by_split["test"])


def _is_warm(figure):
    return figure.colour in WARM


def _write_images(root, split, scenes):
    """Writes each image as Flickr30K's, as COCO's, and into the class folder of its colour."""
    subset = COCO_SUBSETS[split]
    classes = root / "classes" / ("val" if split == "test" else split)
    for id, scene in scenes.items():
        jpeg = scene.jpeg()
        write(root / f"flickr/flickr30k-images/{id}.jpg", jpeg)
        write(root / f"coco/{subset}/COCO_{subset}_{id:012d}.jpg", jpeg)
        write(classes / scene.figures[0].colour / f"{id}.JPEG", jpeg)


def _write_karpathy(path, scenes_by_split):
    images = [
        {
            "filename": f"{id}.jpg",
            "split": split,
            "sentences": [{"raw": caption} for caption in scene.captions()],
        }
        for split, scenes in scenes_by_split.items()
        for id, scene in scenes.items()
    ]
    write(path, json.dumps({"images": images}))


def _write_vqa(root, subset, scenes):
    questions, annotations = [], []
    for id, scene in scenes.items():
        (figure,) = scene.figures
        asked = [
            ("What colour?", figure.colour, "other"),
            ("Is it warm?", "yes" if _is_warm(figure) else "no", "yes/no"),
        ]
        for number, (question, answer, answer_type) in enumerate(asked):
            ids = {"question_id": 10 * id + number, "image_id": id}
            answers = {"multiple_choice_answer": answer, "answers": [{"answer": answer}] * 10}
            questions.append(ids | {"question": question})
            annotations.append(ids | answers | {"answer_type": answer_type})
    write(
        root / f"v2_OpenEnded_mscoco_{subset}_questions.json", json.dumps({"questions": questions})
    )
    write(root / f"v2_mscoco_{subset}_annotations.json", json.dumps({"annotations": annotations}))


def _write_snli_ve(path, scenes):
    rows = [
        {"pairID": f"{id}.jpg#0r1e", "sentence2": hypothesis, "gold_label": label}
        for id, scene in scenes.items()
        for hypothesis, label in (
            ("It is warm.", "entailment" if _is_warm(scene.figures[0]) else "contradiction"),
            ("It is heavy.", "neutral"),
        )
    ]
    write(path, "".join(json.dumps(row) + "\n" for row in rows))


def _write_glue(root, random):
    """Writes a task of one sentence, one of two, and a regression. Dev has figures of its own."""
    training_figures = [figure for number, figure in enumerate(FIGURES) if number % 5]
    for split, figures, count in (("train", training_figures, 400), ("dev", FIGURES[::5], 100)):
        sst = ["sentence\tlabel\n"]
        rte = ["index\tsentence1\tsentence2\tlabel\n"]
        sts = ["sentence1\tsentence2\tscore\n"]
        for a, b in (random.choices(figures, k=2) for _ in range(count)):
            sst.append(f"{a.name} near {b.shape}\t{int(_is_warm(a))}\n")
            claim = "it is big" if b.size == "big" else "it is a thing"
            label = "not_entailment" if (claim, a.size) == ("it is big", "small") else "entailment"
            rte.append(f"0\t{a.name}\t{claim}\t{label}\n")
            sts.append(f"{a.name}\t{b.name}\t{5 if _is_warm(a) == _is_warm(b) else 0}\n")
        for task, lines in (("SST-2", sst), ("RTE", rte), ("STS-B", sts)):
            write(root / task / f"{split}.tsv", "".join(lines))


def _write_sugarcrepe(root, scenes):
    """Deals the images out to the subsets. Each negative caption has another colour."""
    for start, name in enumerate(SUGARCREPE_SUBSETS):
        items = {}
        for id in list(scenes)[start :: len(SUGARCREPE_SUBSETS)]:
            (figure,) = scenes[id].figures
            wrong = figure._replace(colour=next(c for c in COLOURS if c != figure.colour))
            captions = {"caption": f" a {figure.name}\n", "negative_caption": f"a {wrong.name}"}
            items[str(id)] = {"filename": f"{id:012d}.jpg", **captions}
        write(root / f"data/{name}.json", json.dumps(items))
        if not name.startswith("add"):
            rows = [
                item | {"caption2": f"a drawing of{item['caption']}"} for item in items.values()
            ]
            write(root.parent / f"sugarcrepe_pp/data/{name}.json", json.dumps(rows))
