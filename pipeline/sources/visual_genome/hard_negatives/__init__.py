"""Hard negatives: true phrases about regions of a photo, each with near misses that are false."""
