"""A forest as an ONNX graph around one TreeEnsemble operator."""

import json
from typing import Any

import numpy as np

from gpuforest_kernels.model.slicing import starts_of

from .._inputs import as_objects
from .._trees.forest import ForestArrays
from ._maps import KEY
from ._source import import_extra, read_forest

# The oldest versions that have TreeEnsemble.
IR_VERSION, OPSETS = 10, {"": 21, "ai.onnx.ml": 5}
BRANCH_LEQ, BRANCH_MEMBER = 0, 6
# Protocol buffers end here. The sizes are upper bounds.
MOST_BYTES, NODE_BYTES, VOTE_BYTES, LEVEL_BYTES = 2**31 - 1, 32, 12, 8
# How many votes a row gathers at a time, which bounds the memory of a run.
BLOCK_VOTES = 64
# onnxruntime 1.32 folds sets of numbers up to 64 into bit masks. As it does, it merges neighbouring splits whose leaves
# have equal weights, even for different targets. The graph adds this to level numbers, so that no set is folded.
LEVEL_SHIFT = 100


def to_onnx(forest: Any, *, dtype: Any = np.float64) -> Any:
    """The forest as an ONNX model. Needs the extra `onnx`.

    Parameters
    ----------
    forest : fitted classifier or regressor
    dtype : float64 or float32
        The type of the input ``X``. Sums and outputs are float64 either way.

    Returns
    -------
    onnx.ModelProto
        A regressor has the output ``values``, shaped as `predict` gives it. A classifier has ``label``, or ``label_0``
        and so on for several outputs, and last ``probabilities``, with the classes of all outputs side by side.

    Raises
    ------
    ValueError
        If the format cannot express the forest.

    Notes
    -----
    The graph uses `TreeEnsemble` of `ai.onnx.ml` opset 5, and is tested with onnxruntime 1.32 on the CPU. If some
    leaves hold several classes or outputs, a `Loop` adds them from a sparse table, so the model never grows as
    nodes x classes.

    Use onnxruntime 1.23 or later, since 1.22 runs out of memory on categorical splits.
    """
    onnx = import_extra("onnx")
    arrays, maps, dtype = read_forest(forest, "ONNX", dtype)
    size = NODE_BYTES * len(arrays.feature) + VOTE_BYTES * len(arrays.vote_values)
    if size + LEVEL_BYTES * len(arrays.listed_levels) > MOST_BYTES:
        raise ValueError(
            f"An ONNX model holds at most 2 GB, too little for these {len(arrays.feature):,} nodes. Fit fewer or "
            "smaller trees, or use to_treelite."
        )
    graph = Graph(onnx, "forest")
    graph.input("X", dtype, ["rows", arrays.n_features])
    totals = _totals(graph, arrays, graph.add("Cast", "X", to=onnx.TensorProto.DOUBLE))
    means = graph.add("Div", totals, np.float64(arrays.n_trees))
    if arrays.classes:
        _labels(graph, arrays, maps["classes"], means)
        graph.output("probabilities", means, np.float64, ["rows", arrays.n_columns])
    elif arrays.n_columns == 1:
        graph.output("values", graph.add("Squeeze", means, [1]), np.float64, ["rows"])
    else:
        graph.output("values", means, np.float64, ["rows", arrays.n_columns])
    opsets = [onnx.helper.make_opsetid(*opset) for opset in OPSETS.items()]
    model = onnx.helper.make_model(graph.proto, ir_version=IR_VERSION, opset_imports=opsets, producer_name="gpuforest")
    onnx.helper.set_model_props(model, {KEY: json.dumps(maps)})
    return model


class Graph:
    """Writes a graph an operator at a time, and names the values between them."""

    def __init__(self, onnx: Any, name: str) -> None:
        self.onnx, self.proto = onnx, onnx.GraphProto(name=name)

    def input(self, name: str, dtype: Any, shape: list[Any]) -> str:
        self.proto.input.append(self._typed(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: list[Any]) -> None:
        self.proto.node.add(op_type="Identity", input=[value], output=[name])
        self.proto.output.append(self._typed(name, dtype, shape))

    def constant(self, value: Any) -> str:
        name = f"{self.proto.name}_constant_{len(self.proto.initializer)}"
        self.proto.initializer.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        """Inputs are names, or else constants. Array attributes are lists if they are int64, and otherwise tensors."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        result = f"{self.proto.name}_{operator}_{len(self.proto.node)}"
        node = self.proto.node.add(op_type=operator, domain=domain, input=names, output=[result])
        for name, value in attributes.items():
            if isinstance(value, np.ndarray) and value.dtype == np.int64:
                # `make_attribute` would test each entry's type in Python.
                node.attribute.add(name=name, type=self.onnx.AttributeProto.INTS, ints=value.tolist())
            else:
                content = self.onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
                node.attribute.append(self.onnx.helper.make_attribute(name, content))
        return result

    def _typed(self, name: str, dtype: Any, shape: list[Any]) -> Any:
        helper = self.onnx.helper
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def _totals(graph: Graph, arrays: ForestArrays, X: str) -> str:
    """Each row's votes, added up.

    A TreeEnsemble leaf holds one vote. If ours have more, it gives each tree's leaf number instead, and a loop adds
    those leaves' votes from a sparse table. Like the forest it goes in tree order, so ties between classes agree.
    """
    leaves = np.flatnonzero(arrays.children_left < 0)
    if len(leaves) == len(arrays.vote_values):
        return _ensemble(graph, arrays, X, arrays.vote_columns, arrays.vote_values, arrays.n_columns)
    counts = np.diff(arrays.vote_start)[leaves]
    width = int(counts.max())
    block = min(max(BLOCK_VOTES // width, 1), arrays.n_trees)
    n_blocks = -(-arrays.n_trees // block)
    # Leaf 0 has no votes. It is what the targets that fill up the last block get.
    trees = np.searchsorted(arrays.node_start, leaves, side="right") - 1
    numbers = _ensemble(graph, arrays, X, trees, np.arange(1.0, len(leaves) + 1), n_blocks * block)
    blocks = graph.add("Reshape", numbers, [0, n_blocks, block, 1])
    bounds = graph.constant(starts_of(np.append(0, counts)).astype(np.int32))
    # The last vote is a zero, for the places that a leaf leaves empty.
    columns = graph.constant(np.append(arrays.vote_columns, 0).astype(np.int32))
    values = graph.constant(np.append(arrays.vote_values, 0.0))

    body, shape = Graph(graph.onnx, "block"), ["rows", arrays.n_columns]
    chosen = body.add("Gather", blocks, body.input("number", np.int64, []), axis=1)
    body.output("goes_on", body.input("went_on", bool, []), bool, [])
    leaf = body.add("Cast", chosen, to=graph.onnx.TensorProto.INT64)
    places = body.add("Add", body.add("Gather", bounds, leaf), np.arange(width, dtype=np.int32))
    is_vote = body.add("Less", places, body.add("Gather", bounds, body.add("Add", leaf, 1)))
    votes = body.add("Flatten", body.add("Where", is_vote, places, np.int32(len(arrays.vote_values))))
    additions = body.add("Gather", columns, votes), body.add("Gather", values, votes)
    added = body.add("ScatterElements", body.input("before", np.float64, shape), *additions, axis=1, reduction="add")
    body.output("after", added, np.float64, shape)

    size = graph.add("Concat", graph.add("Shape", X, end=1), [arrays.n_columns], axis=0)
    return graph.add("Loop", n_blocks, True, graph.add("ConstantOfShape", size, value=np.zeros(1)), body=body.proto)


def _ensemble(
    graph: Graph, arrays: ForestArrays, X: str, targets: np.ndarray, weights: np.ndarray, n_targets: int
) -> str:
    """The TreeEnsemble operator in which each leaf adds a weight to a target."""
    is_split, roots, n_nodes = arrays.children_left >= 0, arrays.node_start[:-1], np.diff(arrays.node_start)
    # A tree must start with a test. One that has none gets a test that leads to its leaf, or to a copy of that.
    is_test = is_split | np.repeat(n_nodes == 1, n_nodes)
    tests, lone_roots = np.flatnonzero(is_test), roots[n_nodes == 1]
    numbers = np.where(is_split, np.cumsum(is_test), np.cumsum(~is_split)) - 1
    leaves = np.append(np.arange(len(weights)), numbers[lone_roots])
    left = (np.repeat(roots, n_nodes) + np.maximum(arrays.children_left, 0))[tests]
    right = left + is_split[tests]

    # A set's members take the true branch. With none listed, the split parts missing values from all others.
    n_members = np.diff(arrays.level_start)[tests]
    has_members, is_categorical = n_members > 0, arrays.is_categorical[tests]
    true_is_left = ~is_categorical | (arrays.unseen_go_to_left[tests] != has_members)
    true, false = np.where(true_is_left, left, right), np.where(true_is_left, right, left)
    false_numbers = numbers[false]
    false_numbers[~is_split[tests]] = np.arange(len(weights), len(leaves))
    lists = {
        "tree_roots": np.searchsorted(tests, roots),
        "nodes_featureids": np.maximum(arrays.feature[tests], 0),
        "nodes_missing_value_tracks_true": arrays.missing_go_to_left[tests] == true_is_left,
        "nodes_trueleafs": ~is_split[true],
        "nodes_truenodeids": numbers[true],
        "nodes_falseleafs": ~is_split[false],
        "nodes_falsenodeids": false_numbers,
        "leaf_targetids": targets[leaves],
    }
    attributes: dict[str, Any] = {name: entries.astype(np.int64) for name, entries in lists.items()}
    if has_members.any():
        members = arrays.listed_levels.astype(np.float64) + LEVEL_SHIFT
        attributes["membership_values"] = np.insert(members, np.cumsum(n_members[has_members]), np.nan)
        shifts = np.zeros(arrays.n_features)
        shifts[arrays.feature[arrays.is_categorical]] = LEVEL_SHIFT
        X = graph.add("Add", X, shifts)
    return graph.add(
        "TreeEnsemble",
        X,
        domain="ai.onnx.ml",
        n_targets=n_targets,
        nodes_modes=np.where(has_members, BRANCH_MEMBER, BRANCH_LEQ).astype(np.uint8),
        nodes_splits=np.where(is_categorical, np.inf, arrays.threshold[tests]),
        leaf_weights=weights[leaves],
        **attributes,
    )


def _labels(graph: Graph, arrays: ForestArrays, plain_labels: list[list[Any]], means: str) -> None:
    bounds = starts_of(arrays.n_classes)
    for output, plain in enumerate(plain_labels):
        labels = arrays.classes[output]
        if labels.dtype.kind not in "biu" or not labels.dtype.isnative:
            labels = np.array(plain)
        if labels.dtype.kind not in "biuf":
            labels = as_objects(list(map(str, plain)))
        shares = graph.add("Slice", means, [bounds[output]], [bounds[output + 1]], [1])
        winners = graph.add("Gather", labels, graph.add("ArgMax", shares, axis=1, keepdims=0))
        graph.output("label" if len(plain_labels) == 1 else f"label_{output}", winners, labels.dtype, ["rows"])
