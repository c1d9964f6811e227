"""How close two texts are in meaning, on a scale that is the same for every embedding model."""

from typing import NamedTuple

import numpy as np

from toolscore.common.ranking.arrays import Floats

_ROWS_FOR_BLAS = 20_000  # With fewer rows, BLAS's threads cost more than they save.


class SimilarityScale(NamedTuple):
    """Some cosines of one model, in rising order, and the similarity that each stands for."""

    cosines: tuple[float, ...]
    similarities: tuple[float, ...]


DEFAULT_SCALE = SimilarityScale((-1, 1), (-1, 1))  # In the default model, a similarity is the cosine itself.


class Embedding(NamedTuple):
    """A text's vector, with the scale of the model that made it."""

    vector: Floats
    scale: SimilarityScale

    def similarities(self, rows: Floats) -> Floats:
        """Its similarity to each of the vectors in `rows`."""
        cosines: Floats = rows @ self.vector if len(rows) > _ROWS_FOR_BLAS else np.einsum("ij,j->i", rows, self.vector)
        if self.scale == DEFAULT_SCALE:
            return cosines
        return np.interp(cosines, self.scale.cosines, self.scale.similarities).astype(np.float32)

    def similarity(self, other: "Embedding") -> float:
        return float(self.similarities(other.vector[None])[0])
