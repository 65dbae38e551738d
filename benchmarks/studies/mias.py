"""The mini-MIAS mammograms: reading them, and finding regions in each from its own pixels, with no use of labels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

DENSITIES = {"F": "fatty", "G": "glandular", "D": "dense"}
# Films are shrunk by this factor, from 0.2 mm a pixel to 0.8 mm. Lengths below are in these pixels.
SHRINK = 4
BACKGROUND = 20
# Opening by this many pixels cuts labels and scanning streaks loose from the breast.
BRIDGE = 5
# A region of interest holds the pixels that lie deeper in the breast than this share of the deepest.
DEEPER_THAN = {"large region": 0.25, "small region": 0.6}
REGIONS = ("whole image", "labels removed", *DEEPER_THAN)


class Film(NamedTuple):
    """One mammogram, with the chest wall at its left edge."""

    pixels: np.ndarray
    breast: np.ndarray  # bool
    depth: np.ndarray  # each pixel's distance from the skin, the muscle and the film's edge


class Study(NamedTuple):
    films: list[Film]
    densities: np.ndarray
    patients: np.ndarray


def read_study(folder: Path, n_patients: int | None = None) -> Study:
    lines = (line.split() for line in (folder / "Info.txt").read_text().splitlines())
    densities = {int(words[0][3:]): DENSITIES[words[1]] for words in lines if words and words[0].startswith("mdb")}
    numbers = np.array(sorted(densities))[: n_patients and 2 * n_patients]
    films = []
    for number in numbers:
        with Image.open(folder / f"mdb{number:03d}.pgm") as image:
            pixels = np.asarray(image.reduce(SHRINK))
        # A patient has an odd number for the right breast, and the next for the left.
        films.append(outline(pixels[:, ::-1] if number % 2 else pixels))
    return Study(films, np.array([densities[number] for number in numbers]), (numbers - 1) // 2)


def outline(pixels: np.ndarray) -> Film:
    parts, _ = ndimage.label(ndimage.grey_opening(pixels, 2 * BRIDGE + 1) > BACKGROUND)
    breast = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    heights = breast.sum(axis=0)
    wall = int(np.argmax(heights > heights.max() / 2))
    pixels, breast = pixels[:, wall:], breast[:, wall:]
    tissue = breast & ~pectoral_muscle(pixels, breast)
    return Film(pixels, breast, ndimage.distance_transform_edt(np.pad(tissue, 1))[1:-1, 1:-1])


def pectoral_muscle(pixels: np.ndarray, breast: np.ndarray) -> np.ndarray:
    """The triangle in the top left corner across whose long side the brightness falls the most."""
    down, across = np.gradient(ndimage.gaussian_filter(pixels.astype(float), 1.5))
    inside = ndimage.binary_erosion(breast, iterations=BRIDGE) & (pixels > pixels[breast].mean() * 0.6)
    height, width = (side.reshape(-1, 1) for side in np.mgrid[40:200:3, 10 : min(120, pixels.shape[1]) : 2])
    along = np.linspace(0, 1, 40)
    at = (height * along).astype(int), (width * (1 - along)).astype(int)
    fall = -(down[at] * width + across[at] * height) / np.hypot(height, width)
    # The root favours an edge that runs all the way over one that is strong in places.
    score = (np.sign(fall) * np.sqrt(np.abs(fall)) * inside[at]).mean(axis=1)
    best = np.argmax(np.where((width < height)[:, 0], score, -np.inf))
    rows, columns = np.indices(pixels.shape)
    return rows / height[best] + columns / width[best] < 1


def grey_levels(films: list[Film]) -> np.ndarray:
    """(films, 10): the 5th, 15th and so on to the 95th percentile of the breast without the muscle."""
    return np.array([np.percentile(film.pixels[film.depth > 0], np.arange(5, 100, 10)) for film in films])


def in_region(films: list[Film], region: str, patch_size: int) -> list[np.ndarray]:
    """The films as images whose patches are centred in one of `REGIONS`."""
    return [_image(film, region, patch_size) for film in films]


def _image(film: Film, region: str, patch_size: int) -> np.ndarray:
    pixels = film.pixels if region == "whole image" else film.pixels * film.breast
    if region not in DEEPER_THAN:
        return pixels
    # A mask must hold whole patches, so it is the region widened by half of one.
    centres = np.pad(film.depth > DEEPER_THAN[region] * film.depth.max(), patch_size // 2)
    covered = ndimage.maximum_filter(centres, patch_size)
    (box,) = ndimage.find_objects(covered.view(np.uint8))
    return np.ma.MaskedArray(np.pad(pixels, patch_size // 2)[box], ~covered[box])
