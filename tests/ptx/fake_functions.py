"""The CuPy functions that the stand-in passes on to NumPy, with the parameters that both libraries have.

To add one, copy its parameters from CuPy's source. Put `*` where the two libraries' orders part.
"""

REDUCTION = "axis out keepdims"
ACCUMULATION = "axis dtype out"

FUNCTIONS = {
    **dict.fromkeys(["all", "any", "max", "min", "amax", "amin", "nanmax", "nanmin"], f"a {REDUCTION}"),
    **dict.fromkeys(["sum", "prod", "mean", "nansum", "nanmean"], f"a {ACCUMULATION} keepdims"),
    **dict.fromkeys(["std", "var"], f"a {ACCUMULATION} ddof keepdims"),
    **dict.fromkeys(["cumsum", "cumprod"], f"a {ACCUMULATION}"),
    **dict.fromkeys(["argmax", "argmin"], "a axis * out keepdims"),
    **dict.fromkeys(["sort", "argsort"], "a axis * kind"),
    **dict.fromkeys(["concatenate", "stack"], "tup axis out * dtype casting"),
    **dict.fromkeys(["hstack", "vstack", "column_stack"], "tup"),
    **dict.fromkeys(["nonzero", "flatnonzero", "argwhere"], "a"),
    **dict.fromkeys(["count_nonzero", "flip", "squeeze", "expand_dims"], "a axis"),
    **dict.fromkeys(["allclose", "isclose"], "a b rtol atol equal_nan"),
    **dict.fromkeys(["dot", "outer"], "a b out"),
    "array_equal": "a1 a2 equal_nan",
    "bincount": "x weights minlength",
    "broadcast_to": "array shape",
    "clip": "a a_min a_max out",
    "copy": "a order",
    "copyto": "dst src casting where",
    "diff": "a n axis prepend append",
    "isin": "element test_elements assume_unique invert",
    "lexsort": "keys",
    "moveaxis": "a source destination",
    "ravel": "a order",
    "repeat": "a repeats axis",
    "reshape": "a shape * order",
    "roll": "a shift axis",
    "round": "a decimals out",
    "searchsorted": "a v side sorter",
    "take": "a indices axis out",
    "take_along_axis": "a indices axis",
    "tile": "A reps",
    "transpose": "a axes",
    "unique": "ar return_index return_inverse return_counts axis * equal_nan",
    "where": "condition x y",
}

METHODS = {
    **dict.fromkeys(["all", "any", "max", "min"], REDUCTION),
    **dict.fromkeys(["sum", "prod", "mean"], f"{ACCUMULATION} keepdims"),
    **dict.fromkeys(["std", "var"], f"{ACCUMULATION} ddof keepdims"),
    **dict.fromkeys(["cumsum", "cumprod"], ACCUMULATION),
    **dict.fromkeys(["argmax", "argmin"], "axis out * keepdims"),
    **dict.fromkeys(["sort", "argsort"], "axis * kind"),
    **dict.fromkeys(["copy", "flatten", "ravel"], "order"),
    "astype": "dtype order * copy",
    "clip": "min max out",
    "dot": "b out",
    "fill": "value",
    "nonzero": "",
    "repeat": "repeats axis",
    "reshape": "... order",
    "round": "decimals out",
    "searchsorted": "v side sorter",
    "squeeze": "axis",
    "swapaxes": "axis1 axis2",
    "take": "indices axis out",
    "transpose": "...",
    "view": "dtype",
}

UFUNCS = set(
    """
    absolute abs add bitwise_and bitwise_or bitwise_xor ceil copysign divide divmod equal exp exp2 fabs floor
    floor_divide fmax fmin frexp greater greater_equal invert isfinite isinf isnan ldexp left_shift less less_equal log
    log1p log2 logical_and logical_not logical_or logical_xor matmul maximum minimum mod multiply negative nextafter
    not_equal positive power reciprocal remainder right_shift rint sign signbit sqrt square subtract true_divide trunc
    """.split()  # noqa: SIM905 (a list would take sixty lines)
)

# The size of their result depends on the data, so CuPy waits for the device.
SYNCHRONIZING = {"argwhere", "bincount", "flatnonzero", "nonzero", "unique"}


def check_call(name: str, parameters: str, arguments: tuple, keywords: dict) -> None:
    too_many = "..." not in parameters and len(arguments) > len(parameters.partition("*")[0].split())
    if too_many or not set(keywords) <= set(parameters.split()):
        raise TypeError(f"{name}() takes only: {parameters}")
