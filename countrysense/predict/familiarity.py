"""Whether a photo is like the training photos at all. What a model learnt holds only for those that are."""

from dataclasses import dataclass

import numpy as np

FAMILIAR = 0.98  # the share of photos from the training source that pass
PHOTOS_A_DIRECTION = 8  # so that the directions describe the collection, and no single photo
FOLDS = 5


@dataclass
class Familiarity:
    """The cloud of the training photos' frozen features: its centre, and its spread along its main directions."""

    centre: np.ndarray  # (width,)
    directions: np.ndarray  # (directions, width)
    variances: np.ndarray  # along each direction, and then along any other
    limit: np.ndarray  # a single number

    @classmethod
    def of(cls, features: np.ndarray) -> "Familiarity":
        features = features.astype(np.float64)
        count = min(len(features) // PHOTOS_A_DIRECTION, features.shape[1] // 4)
        variances, directions = np.linalg.eigh(np.cov(features.T, ddof=0))
        variances, directions = variances[::-1], directions.T[::-1]
        variances = np.append(variances[:count], variances[count:].mean()).clip(1e-9)
        arrays = (features.mean(axis=0), directions[:count], variances, np.ones(1))
        return cls(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    @classmethod
    def fit(cls, features: np.ndarray, groups: np.ndarray) -> "Familiarity":
        """The limit comes from photos that were held out in turn, since those in the cloud are closer to it."""
        folds = np.unique(groups, return_inverse=True)[1] % FOLDS
        held_out = [cls.of(features[folds != fold]).distance(features[folds == fold]) for fold in np.unique(folds)]
        cloud = cls.of(features)
        cloud.limit[0] = np.quantile(np.concatenate(held_out), FAMILIAR, method="higher")
        return cloud

    def distance(self, features: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance from the centre, over the limit: past 1, a photo is unfamiliar."""
        offsets = features.astype(np.float32) - self.centre
        along = (offsets @ self.directions.T) ** 2
        elsewhere = (offsets**2).sum(axis=1) - along.sum(axis=1)
        return ((along / self.variances[:-1]).sum(axis=1) + elsewhere / self.variances[-1]) / self.limit
