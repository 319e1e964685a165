"""Flickr30K retrieval as it is usually written with open_clip: batched, each item encoded once."""

import json
import sys
from pathlib import Path

import open_clip
import torch
from PIL import Image


@torch.inference_mode()
def main(data: Path, split: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    model.to(device).eval()
    entries = json.loads((data / "dataset_flickr30k.json").read_text())["images"]
    entries = [entry for entry in entries if split in ("all", entry["split"])]
    owners = torch.tensor([n for n, entry in enumerate(entries) for _ in entry["sentences"]])
    tokens = open_clip.tokenize([text["raw"] for entry in entries for text in entry["sentences"]])
    images = []
    for start in range(0, len(entries), 32):
        paths = [data / "flickr30k-images" / e["filename"] for e in entries[start : start + 32]]
        batch = torch.stack([transform(Image.open(path)) for path in paths])
        images.append(model.encode_image(batch.to(device), normalize=True))
    texts = [model.encode_text(batch.to(device), normalize=True) for batch in tokens.split(32)]
    scores = (torch.cat(images) @ torch.cat(texts).T).cpu()
    right = torch.arange(len(entries))[:, None] == owners
    recalls = {}
    for name, axis in (("image_to_text", 1), ("text_to_image", 0)):
        for k in (1, 5, 10):
            hits = right.gather(axis, scores.topk(k, axis).indices).any(axis)
            recalls[f"{name}_r{k}"] = 100 * hits.float().mean().item()
    print(json.dumps(recalls))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
