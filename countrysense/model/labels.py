"""What the model's outputs stand for."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..config import Settings
from ..console import SettingError
from ..data.countries import identity, plain

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Labels:
    """The outputs are the countries that cleaning kept, then the `small` ones that it dropped, then the regions."""

    countries: list[str]
    regions: list[tuple[str, str]]  # (country, region)
    small: int = 0

    @classmethod
    def learnt_from(cls, train: "pd.DataFrame", cfg: Settings) -> "Labels":
        kept, small = train[~train.small], train[train.small]
        regions = []
        if cfg.regions:
            sizes = kept[kept.region != ""].groupby(["country", "region"]).size()
            regions = sorted(sizes[sizes >= cfg.min_region_images].index)
            if not regions:
                raise SettingError(f"regions is on, but no region has {cfg.min_region_images} training photos.")
        return cls(sorted(set(kept.country)) + sorted(set(small.country)), regions, small.country.nunique())

    def __len__(self) -> int:
        return len(self.countries) + len(self.regions)

    @property
    def kept(self) -> int:
        return len(self.countries) - self.small

    @property
    def parents(self) -> np.ndarray:
        """The number of each region's country."""
        number = {country: i for i, country in enumerate(self.countries)}
        return np.array([number[country] for country, _ in self.regions], np.int64)

    def of(self, photos: "pd.DataFrame") -> np.ndarray:
        """(photos, 2): the number of each photo's country and of its region, or -1 for one that is not learnt."""
        countries = {identity(country): i for i, country in enumerate(self.countries)}
        regions = {(identity(country), plain(region)): i for i, (country, region) in enumerate(self.regions)}
        numbers = []
        for country, region in zip(map(identity, photos.country), map(plain, photos.region), strict=True):
            numbers.append((countries.get(country, -1), regions.get((country, region), -1)))
        return np.array(numbers, np.int64).reshape(-1, 2)
