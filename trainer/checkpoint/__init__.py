"""Saves and loads models.

loading.py        loads a model from a run, a checkpoint, an export or plain CLIP: start here
checkpoints.py    the format of a checkpoint, which holds the whole model and its optimizer state
exports.py        the format of an export, which holds only the towers, for open_clip
run_folder.py     saves and prunes the checkpoints in a run's folder
tensor_files.py   reads and writes safetensors files
"""
