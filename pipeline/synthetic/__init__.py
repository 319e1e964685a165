"""A small synthetic world of shapes, written in the formats of the five data sets."""
