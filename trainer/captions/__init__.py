"""Trains the text tower on whole captions, against the embeddings of a frozen image tower.

This is what `--preset compositional` runs, and docs/method.md explains its six losses. They act on
CLIP's own embeddings and not on the fusion, so what they teach survives an export to open_clip.

    image_cache   embeds each training image once, and keeps the result on disk
    batches       draws a caption of each image, with a hard positive and hard negatives
    objective     runs the text tower on them, and computes the losses
"""
