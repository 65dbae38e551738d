"""From images as users have them to the bundle that kernels take."""

from collections.abc import Iterable, Mapping, Sequence, Set
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.cpu.pixels import runs_inside
from gpuforest_kernels.rules.pixels import Images

from .._inputs import to_host

# Whole numbers up to this size are kept as int16. Their differences then fit the 16-bit codes that trees grow on.
SMALL_PIXEL = 2**14 - 1
MOST_PIXELS = 2**31 - 1
# The depth of a forest that rescales, which takes images of any.
RESCALED = "rescaled"
LAYOUT = "X must be a list of grey images, each a 2-D array, or one array of shape (images, height, width)."


class Picture(NamedTuple):
    values: np.ndarray  # the user's own pixels, not a copy
    hidden: np.ndarray | None  # the mask, if it hides anything
    white: int  # what the values are divided by
    dtype: np.dtype  # the smallest type of `Images.pixels` that holds them exactly
    runs: np.ndarray  # as `runs_inside` gives them
    n_patches: int


def read_images(X: Any, patch_size: int, depth: str | None) -> tuple[list[Picture], str]:
    """Check the images. Also returns their depth, which must be `depth` if that is given."""
    if isinstance(X, str | bytes | Mapping | Set) or hasattr(X, "columns") or not isinstance(X, Iterable):
        raise TypeError(f"{LAYOUT} Got {type(X).__name__}.")
    pictures, source = [], "image 0 has" if depth is None else "the forest was fitted on"
    for number, image in enumerate(X):
        name = f"Image {number}"
        values, hidden = _as_grey(image, name, patch_size)
        own = "float" if values.dtype.kind == "f" else values.dtype.name
        depth = depth or own
        if depth not in (own, RESCALED):
            raise ValueError(
                f"{name} has {own} pixels, but {source} {depth} pixels, so their scales may differ. Convert the images "
                "to one type and scale, or fit with rescale=True to read each as shares of its type's range."
            )
        runs = _runs(values.shape, hidden, name, patch_size)
        white, dtype = _storage(values if hidden is None else values[~hidden], name, depth == RESCALED)
        pictures.append(Picture(values, hidden, white, dtype, runs, int(runs[:, 1].sum())))
    if depth is None or not pictures:
        raise ValueError("X holds no images.")
    return pictures, depth


def _as_grey(image: Any, name: str, patch_size: int) -> tuple[np.ndarray, np.ndarray | None]:
    if getattr(image, "mode", None) == "P":
        raise ValueError(f"{name} holds indices into a palette of colours. Make it grey with .convert('L').")
    hidden = np.ascontiguousarray(image.mask) if np.ma.isMaskedArray(image) and image.mask.any() else None
    values = to_host(image.data if np.ma.isMaskedArray(image) else image)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} holds {values.dtype}, not real numbers. {LAYOUT} Read files into arrays first.")
    if values.ndim > 2:
        raise ValueError(
            f"{name} has the shape {values.shape}. Colour images are not supported: make them grey. {LAYOUT}"
        )
    if values.ndim < 2:
        raise ValueError(f"{name} has the shape {values.shape}. {LAYOUT} Pass a single image as [image].")
    if min(values.shape) < patch_size:
        hint = f" Is X a single colour image? {LAYOUT}" if values.shape[1] in (3, 4) else ""
        raise ValueError(f"{name} has the shape {values.shape}, which is smaller than a patch: {patch_size=}.{hint}")
    if values.size > MOST_PIXELS:
        raise ValueError(f"{name} has {values.size:,} pixels, over gpuforest's limit of {MOST_PIXELS:,}.")
    return values, hidden


def _runs(shape: tuple[int, ...], hidden: np.ndarray | None, name: str, patch_size: int) -> np.ndarray:
    if hidden is None:
        rows = np.arange(shape[0] - patch_size + 1, dtype=np.int64)
        return np.column_stack([rows * shape[1], np.full_like(rows, shape[1] - patch_size + 1)])
    runs = runs_inside(hidden, patch_size)
    if len(runs) == 0:
        fault = (
            "is masked everywhere"
            if hidden.all()
            else f"has no room for a patch between its masked pixels ({patch_size=})"
        )
        raise ValueError(f"{name} {fault}. In a masked array, True marks the pixels to leave out.")
    return runs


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


def starts_of(counts: Any) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def pack(pictures: Sequence[Picture], back_end: ModuleType) -> Images:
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
        pixels=back_end.to_device(pixels),
        zero=0 if pixels.dtype == np.int16 else 0.0,
        widths=back_end.to_device(np.array([picture.values.shape[1] for picture in pictures], np.int64)),
        first_run=back_end.to_device(starts_of(n_runs)),
        run_corner=back_end.to_device(runs[:, 0] + np.repeat(starts[:-1], n_runs)),
        run_start=back_end.to_device(starts_of(runs[:, 1])),
    )


def count_patches(pictures: Sequence[Picture], wanted: int | None) -> np.ndarray:
    """int64 (images,): `wanted` for each, or all that it has if those are fewer."""
    available = np.array([picture.n_patches for picture in pictures], np.int64)
    return available if wanted is None else np.minimum(available, min(int(wanted), MOST_PIXELS))
