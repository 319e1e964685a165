"""Makes true phrases about regions of a photo, each with hard negatives: similar but false phrases.

annotations.py builds each photo's scene graph while planning. On the workers, phrases.py writes
the phrases, and asks scene_graph.py and captions/vocabulary.py whether a negative could be true.
"""
