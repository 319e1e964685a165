"""Saves and loads models.

loading.py        loads a model from a run, a checkpoint, an export or plain CLIP: start here
checkpoints.py    the format of a checkpoint, which holds the whole model and its optimizer state
exports.py        the format of an export, which holds only the towers, for open_clip
hashed_files.py   reads and writes their files, each with its SHA-256

`trainer.engine.run` decides which checkpoints a run resumes from, saves and prunes.
"""
