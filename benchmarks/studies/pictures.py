"""Pictures for the docs."""

import io
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image


def save_small(figure: Figure, path: Path) -> None:
    """As a PNG with a palette, which is a third of the size."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(picture).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
