"""Haralick's co-occurrence features of a grey-level image."""

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.problem import Floats

_ANGLES = np.pi / 4 * np.arange(4)
_LEVELS = 16


def compute_cooccurrence_features(image: NDArray[np.uint8]) -> Floats:
    """Return the energy, correlation, homogeneity and entropy of `image` at each of four angles."""
    from skimage.feature import graycomatrix, graycoprops

    matrices = graycomatrix(
        image // (256 // _LEVELS), [1], _ANGLES, levels=_LEVELS, symmetric=True, normed=True
    )
    features = ("ASM", "correlation", "homogeneity", "entropy")
    return np.column_stack([graycoprops(matrices, name)[0] for name in features]).ravel()
