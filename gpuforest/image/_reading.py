"""From images as users have them to the bundle that kernels take."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.backend import Backend
from gpuforest_kernels.cpu.pixels import runs_inside
from gpuforest_kernels.jit.compiling import read_only
from gpuforest_kernels.model.slicing import starts_of
from gpuforest_kernels.rules.pixels import Images

from .._inputs import to_host

# Whole numbers up to this size are kept as int16. Their differences then fit the 16-bit codes that trees grow on.
SMALL_PIXEL = 2**14 - 1
MOST_PIXELS = 2**31 - 1
# A map is made in square tiles with this many patches along a side.
TILE = 1024
# The depth of a forest that rescales, which takes images of any.
RESCALED = "rescaled"
FITTED = "the forest was fitted on"
LAYOUT = "X must be a list of grey images, each a 2-D array, or one array of shape (images, height, width)."


class Grey(NamedTuple):
    """An image of a sound shape and type, whose pixels have not been read yet."""

    name: str
    values: np.ndarray  # the user's own pixels, not a copy
    hidden: np.ndarray | None  # the mask

    @property
    def depth(self) -> str:
        return "float" if self.values.dtype.kind == "f" else self.values.dtype.name


class Picture(NamedTuple):
    values: np.ndarray
    hidden: np.ndarray | None
    white: int  # what the values are divided by
    dtype: np.dtype  # the smallest type of `Images.pixels` that holds them exactly
    runs: np.ndarray  # as `runs_inside` gives them
    n_patches: int


def read_images(X: Any, patch_size: int, depth: str | None) -> tuple[list[Picture], str]:
    """Check the images. Also returns their depth, which must be `depth` if that is given."""
    if isinstance(X, str | bytes | Mapping | Set) or hasattr(X, "columns") or not isinstance(X, Iterable):
        raise TypeError(f"{LAYOUT} Got {type(X).__name__}.")
    pictures, source = [], "image 0 has" if depth is None else FITTED
    for number, image in enumerate(X):
        grey = _as_grey(image, f"Image {number}", patch_size, LAYOUT)
        depth = depth or grey.depth
        _check_depth(grey, depth, source)
        if grey.values.size > MOST_PIXELS:
            raise ValueError(f"{grey.name} has {grey.values.size:,} pixels, over gpuforest's limit of {MOST_PIXELS:,}.")
        if (picture := _picture(grey, patch_size, depth)) is None:
            raise ValueError(
                f"{grey.name} has no room for a patch between its masked pixels ({patch_size=}). "
                "In a masked array, True marks the pixels to leave out."
            )
        pictures.append(picture)
    if depth is None or not pictures:
        raise ValueError("X holds no images.")
    return pictures, depth


def read_for_map(image: Any, patch_size: int, depth: str) -> Grey:
    grey = _as_grey(image, "The image", patch_size, "A map is made of one grey image, a 2-D array.")
    _check_depth(grey, depth, FITTED)
    return grey


def tiles(grey: Grey, patch_size: int, depth: str) -> Iterator[tuple[int, int, Picture]]:
    """Overlapping parts that hold each patch once, with the row and column at which each starts."""
    side = TILE + patch_size - 1
    for top, left in product(*(range(0, length - patch_size + 1, TILE) for length in grey.values.shape)):
        part = np.s_[top : top + side, left : left + side]
        tile = Grey(grey.name, grey.values[part], None if grey.hidden is None else grey.hidden[part])
        if (picture := _picture(tile, patch_size, depth)) is not None:
            yield top, left, picture


def _as_grey(image: Any, name: str, patch_size: int, layout: str) -> Grey:
    if getattr(image, "mode", None) == "P":
        raise ValueError(f"{name} holds indices into a palette of colours. Make it grey with .convert('L').")
    hidden = image.mask if np.ma.is_masked(image) else None
    values = to_host(image.data if np.ma.isMaskedArray(image) else image)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} holds {values.dtype}, not real numbers. {layout} Read files into arrays first.")
    # One channel comes last in Keras, and first in PyTorch.
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        channel = 2 if values.shape[2] == 1 else 0
        values, hidden = values.squeeze(channel), None if hidden is None else hidden.squeeze(channel)
    if values.ndim > 2:
        raise ValueError(f"{name} has the shape {values.shape}. {layout} Make colour images grey.")
    if values.ndim < 2:
        hint = " Pass a single image as [image]." * (layout == LAYOUT)
        raise ValueError(f"{name} has the shape {values.shape}. {layout}{hint}")
    if min(values.shape) < patch_size:
        hint = f" Is it a row of a single colour image? {layout}" * (values.shape[1] in (3, 4) and layout == LAYOUT)
        raise ValueError(f"{name} has the shape {values.shape}, which is smaller than a patch: {patch_size=}.{hint}")
    return Grey(name, values, hidden)


def _check_depth(grey: Grey, depth: str, source: str) -> None:
    if depth not in (grey.depth, RESCALED):
        raise ValueError(
            f"{grey.name} has {grey.depth} pixels, but {source} {depth} pixels, so their scales may differ. Convert "
            "the images to one type and scale, or fit with rescale=True to read each as shares of its type's range."
        )


def _picture(grey: Grey, patch_size: int, depth: str) -> Picture | None:
    """None if the mask leaves no room for a patch."""
    name, values, hidden = grey
    if hidden is None:
        rows = np.arange(values.shape[0] - patch_size + 1, dtype=np.int64)
        runs = np.column_stack([rows * values.shape[1], np.full_like(rows, values.shape[1] - patch_size + 1)])
    else:
        runs = runs_inside(read_only(np.ascontiguousarray(hidden)), patch_size)
    if len(runs) == 0:
        return None
    white, dtype = _storage(values if hidden is None else values[~hidden], name, depth == RESCALED)
    return Picture(values, hidden, white, dtype, runs, int(runs[:, 1].sum()))


def _storage(seen: np.ndarray, name: str, rescale: bool) -> tuple[int, np.dtype]:
    """`Picture.white` and `Picture.dtype` for these unmasked pixels."""
    kind, lowest, highest = seen.dtype.kind, float(seen.min()), float(seen.max())
    if not np.isfinite([lowest, highest]).all():
        raise ValueError(f"{name} contains NaN or infinity. Mask those pixels, as numpy.ma.masked_invalid does.")
    if rescale and kind == "u":
        return int(np.iinfo(seen.dtype).max), np.dtype(np.float64)
    if rescale and (kind == "i" or lowest < 0 or highest > 1):
        raise ValueError(
            f"With rescale=True, images must hold unsigned integers, booleans, or floats from 0 to 1. {name} holds "
            f"{seen.dtype} from {lowest:g} to {highest:g}."
        )
    if kind != "f" and max(-lowest, highest) <= SMALL_PIXEL:
        return 1, np.dtype(np.int16)
    return 1, np.dtype(np.float32 if np.can_cast(seen.dtype, np.float32) else np.float64)


def pack(pictures: Sequence[Picture], back_end: Backend) -> Images:
    """The pictures in one bundle, on the back end's device."""
    starts = starts_of([picture.values.size for picture in pictures])
    pixels = np.zeros(starts[-1], np.result_type(*{picture.dtype for picture in pictures}))
    for picture, start in zip(pictures, starts, strict=False):
        target = pixels[start : start + picture.values.size].reshape(picture.values.shape)
        np.copyto(target, picture.values, "unsafe", where=True if picture.hidden is None else ~picture.hidden)
        if picture.white != 1:
            target /= float(picture.white)
    runs, n_runs = np.concatenate([picture.runs for picture in pictures]), [len(picture.runs) for picture in pictures]
    return Images(
        pixels=back_end.xp.asarray(pixels),
        zero=0 if pixels.dtype == np.int16 else 0.0,
        widths=back_end.xp.asarray(np.array([picture.values.shape[1] for picture in pictures], np.int64)),
        first_run=back_end.xp.asarray(starts_of(n_runs)),
        run_corner=back_end.xp.asarray(runs[:, 0] + np.repeat(starts[:-1], n_runs)),
        run_start=back_end.xp.asarray(starts_of(runs[:, 1])),
    )


def count_patches(pictures: Sequence[Picture], wanted: int | None) -> np.ndarray:
    """int64 (images,): `wanted` for each, or all that it has if those are fewer."""
    available = np.array([picture.n_patches for picture in pictures], np.int64)
    return available if wanted is None else np.minimum(available, min(int(wanted), MOST_PIXELS))
