"""A small synthetic world of coloured shapes, for the demo and the tests.

world.py defines the figures, their facts and their images. formats.py writes them as the files of
the five public data sets.
"""
