"""The model: CLIP's two towers, and a fusion Transformer that reads their tokens.

Read the modules in this order:

    queries.py          what the model is asked: the paper's Y(h,r,t) and R(h,r,t)
    knowledge_clip.py   the model, and how it computes Y and R
    towers.py           CLIP's image and text encoders
    fusion.py           the Transformer on top of them
    packer.py           from a batch of queries to the model's input tensors
    packed.py           Transformer blocks on packed sequences, which have no padding
    backbones.py        how a model starts from one of open_clip's
"""
