"""Cut Europe-10 out of the 37-country set, as links: OUT/europe10 to train on, and OUT/europe10-test."""

import argparse
from pathlib import Path

from .common import link

COUNTRIES = ("albania", "austria", "latvia", "poland", "romania", "serbia", "slovenia", "sweden", "turkey", "uk")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("europe", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    link(
        (args.out / ("europe10" if i < 120 else "europe10-test") / country / photo.name, photo)
        for country in COUNTRIES
        for i, photo in enumerate(sorted((args.europe / country).iterdir()))
    )
