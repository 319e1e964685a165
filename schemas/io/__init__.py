"""Utilities that read and write files. Each layer builds on those above it.

storage                 bytes at a local path or an fsspec URL, and atomic writes
locks, outputs          one writer at a time, and never over a file that is not ours
images                  from the bytes of an image file to the square that CLIP sees
files, archives         `File`: an input file, either loose or inside a zip or a tar
folders                 `Folder`: all the files below an input folder
tables, row_stats       a user's tables, and what became of each row
image_finder            the images that the cells of a user's table name
photo_sets, karpathy    the photos and splits of COCO, Flickr30K and Visual Genome
"""
