"""Blind scores: how often a model chooses the true texts without seeing the right image.

Hard negatives are often less plausible than true captions, so a model can score well by learning
which sentences sound odd. Only its lead over its own blind score shows that it uses the image.

Shapes: N is the examples, K the true texts of each, P the distinct images, and E the embedding.
"""

import numpy as np
import torch
from torch import Tensor

from trainer.inference.ranking import row_chunks


def blind_accuracies(images_PE: Tensor, image_of_N: Tensor, leads_NKE: Tensor) -> list[np.ndarray]:
    """Returns each example's accuracy, [N], with the mean image, with shuffled ones, and by chance.

    The second is the mean over all other images, which is what shuffling gives on average.

    Args:
        images_PE: The embeddings of the distinct images.
        image_of_N: The row of each example's own image.
        leads_NKE: Each true text's embedding minus the hard negative's. An image chooses rightly
            if its product with all K is positive.
    """
    examples, true_texts, _ = leads_NKE.shape
    others = len(images_PE) - 1
    with_mean = (leads_NKE @ images_PE.mean(0) > 0).all(1)
    with_others = []
    for rows in row_chunks(examples, true_texts * len(images_PE)):
        is_right_NP = (leads_NKE[rows] @ images_PE.T > 0).all(1)
        is_right_NP.scatter_(1, image_of_N[rows, None], False)
        with_others.append(is_right_NP.sum(1) / max(others, 1))
    chance = np.full(examples, 1 / (true_texts + 1))
    return [with_mean.cpu().numpy(), torch.cat(with_others).cpu().numpy(), chance]
