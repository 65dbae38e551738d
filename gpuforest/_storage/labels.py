"""Class labels as plain JSON data and arrays."""

import re
from typing import Any

import numpy as np

from .._inputs import as_objects

FIXED_SIZE = re.compile(
    r"\|b1|\|[iu]1|[<>](?:[iu][248]|f[248]|f16|[mM]8(?:\[(?:[1-9]\d{0,8})?(?:[YMWDhms]|[munpfa]s)\])?)"
)
JSON_TYPES = {str, int, float, bool}
# A string array may be wider than its longest label. A damaged width must not be able to fill the memory.
SPARE_WIDTH = 256


def encode_labels(labels: np.ndarray) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A vector of labels as JSON data and arrays, from which `decode_labels` restores its values and type."""
    dtype = labels.dtype
    if FIXED_SIZE.fullmatch(dtype.str):
        return {"dtype": dtype.str}, {"labels": np.frombuffer(labels.tobytes(), np.uint8)}
    if dtype.kind in "US":
        texts = [label.decode("latin-1") for label in labels] if dtype.kind == "S" else labels.tolist()
        return {"dtype": dtype.kind, "width": dtype.itemsize // (4 if dtype.kind == "U" else 1), "labels": texts}, {}
    values = [label.item() if isinstance(label, np.str_ | np.number | np.bool_) else label for label in labels]
    if others := set(map(type, values)) - JSON_TYPES:
        names = ", ".join(sorted(other.__name__ for other in others))
        raise TypeError(f"Labels of type {names} cannot be stored. Use strings, numbers or booleans.")
    return {"dtype": "T" if dtype.kind == "T" else "O", "labels": values}, {}


def decode_labels(header: Any, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """The reverse of `encode_labels`. Raises ValueError for a state that it cannot have given."""
    match header:
        case {"dtype": str(code)} if FIXED_SIZE.fullmatch(code) and "labels" in arrays:
            raw, dtype = arrays["labels"], np.dtype(code)
            if raw.dtype == np.uint8 and raw.ndim == 1 and len(raw) % dtype.itemsize == 0:
                return raw.copy().view(dtype)
        case {"dtype": "O", "labels": list(values)} if set(map(type, values)) <= JSON_TYPES:
            return as_objects(values)
        case {"dtype": "T", "labels": list(texts)} if set(map(type, texts)) <= {str}:
            return np.array(texts, np.dtypes.StringDType())
        case {"dtype": "U" | "S" as kind, "width": int(width), "labels": list(texts)} if set(map(type, texts)) <= {str}:
            longest = max(map(len, texts), default=0)
            if width >= longest:
                values = [text.encode("latin-1") for text in texts] if kind == "S" else texts
                return np.array(values, f"{kind}{min(width, longest + SPARE_WIDTH):d}")
    raise ValueError("The class labels are damaged.")
