"""The CLIP towers and the fusion Transformer, on sequences that lie end to end."""
