"""The synthetic world as the official files of each task."""

import json
from random import Random

from pipeline.synthetic import world
from pipeline.synthetic.world import COLOURS, FIGURES
from tests.support.helpers import write

WARM = ("red", "orange", "yellow", "pink")


def write_tasks(root, train=128, test=48):
    random = Random(0)
    drawn = [world.portrait(random.choice(FIGURES), random) for _ in range(2 * (train + test))]
    distinct = list({scene.things[0]: scene for scene in drawn}.values())
    images = {
        "train": dict(enumerate(distinct[:train], 100_000)),
        "test": dict(enumerate(distinct[train : train + test], 200_000)),
    }
    karpathy = []
    for split, scenes in images.items():
        part = {"train": "train2014", "test": "val2014"}[split]
        questions, annotations, hypotheses = [], [], []
        for id, scene in scenes.items():
            thing, jpeg = scene.things[0].thing, scene.jpeg()
            write(root / f"flickr/flickr30k-images/{id}.jpg", jpeg)
            write(root / f"coco/{part}/COCO_{part}_{id:012d}.jpg", jpeg)
            write(root / f"classes/{split.replace('test', 'val')}/{thing.colour}/{id}.JPEG", jpeg)
            sentences = [{"raw": caption} for caption in scene.captions()]
            karpathy.append({"filename": f"{id}.jpg", "split": split, "sentences": sentences})

            warm = "yes" if thing.colour in WARM else "no"
            asked = [("What colour?", thing.colour, "other"), ("Is it warm?", warm, "yes/no")]
            for number, (question, answer, kind) in enumerate(asked):
                ids = {"question_id": 10 * id + number, "image_id": id}
                questions.append(ids | {"question": question})
                answers = {"multiple_choice_answer": answer, "answers": [{"answer": answer}] * 10}
                annotations.append(ids | answers | {"answer_type": kind})
            for claim in ("warm", "heavy"):
                label = "entailment" if thing.colour in WARM else "contradiction"
                label = "neutral" if claim == "heavy" else label
                line = {"pairID": f"{id}.jpg#0r1e", "sentence2": f"It is {claim}."}
                hypotheses.append(json.dumps(line | {"gold_label": label}) + "\n")
        name = f"vqa/v2_OpenEnded_mscoco_{part}_questions.json"
        write(root / name, json.dumps({"questions": questions}))
        name = f"vqa/v2_mscoco_{part}_annotations.json"
        write(root / name, json.dumps({"annotations": annotations}))
        write(root / f"snli_ve/snli_ve_{split}.jsonl", "".join(hypotheses))
    write(root / "flickr/dataset_flickr30k.json", json.dumps({"images": karpathy}))
    _write_glue(root / "glue", random)
    _write_sugarcrepe(root / "sugarcrepe", images["test"])


def _write_glue(root, random):
    for split, count in (("train", 400), ("dev", 100)):
        own = [thing for n, thing in enumerate(FIGURES) if (n % 5 == 0) == (split == "dev")]
        pairs = [random.choices(own, k=2) for _ in range(count)]
        rows = [f"{a.name} near {b.shape}\t{int(a.colour in WARM)}\n" for a, b in pairs]
        write(root / f"SST-2/{split}.tsv", "sentence\tlabel\n" + "".join(rows))
        labels = ("not_entailment", "entailment")
        claims = [(a, "it is big" if b.size == "big" else "it is a thing") for a, b in pairs]
        rows = [f"0\t{a.name}\t{c}\t{labels[a.size == 'big' or 'thing' in c]}\n" for a, c in claims]
        write(root / f"RTE/{split}.tsv", "index\tsentence1\tsentence2\tlabel\n" + "".join(rows))
        rows = [
            f"{a.name}\t{b.name}\t{5 * ((a.colour in WARM) == (b.colour in WARM))}\n"
            for a, b in pairs
        ]
        write(root / f"STS-B/{split}.tsv", "sentence1\tsentence2\tscore\n" + "".join(rows))


def _write_sugarcrepe(root, scenes):
    names = [
        "add_att",
        "add_obj",
        "replace_att",
        "replace_obj",
        "replace_rel",
        "swap_att",
        "swap_obj",
    ]
    for start, name in enumerate(names):
        items = {}
        for id in list(scenes)[start :: len(names)]:
            thing = scenes[id].things[0].thing
            wrong = thing._replace(colour=next(c for c in COLOURS if c != thing.colour))
            captions = {"caption": f" a {thing.name}\n", "negative_caption": f"a {wrong.name}"}
            items[str(id)] = {"filename": f"{id:012d}.jpg", **captions}
        write(root / f"data/{name}.json", json.dumps(items))
