"""Every array bundle that kernels read or write, and the constants that give its entries meaning.

Arrays are flat, because compiled code sees most of them as bare pointers. Shapes in comments are row-major.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

# A NumPy or CuPy array on the host side; an array or a pointer in compiled code.
Array = Any

# Codes 0..65534 stand for a column's values, which leaves one more 16-bit code for missing.
MAX_CODES = 65535
# A column with at most this many codes, missing included, takes one byte a row.
NARROW_CODES = 256
MAX_SLOTS = 256
# Nodes with at most this many distinct rows try every cut, with no histogram. It is the width of a warp.
SMALL_NODE = 32
# Twice a tree's weight must fit a signed 32-bit sum.
MAX_WEIGHT = 2**30 - 1
# A split on a column with at most this many levels keeps its set as a bit mask, with bits for missing and unseen.
MASK_LEVELS = 30
# A leaf whose class shares a monotonic constraint has clipped lists them as parts of this weight.
CLIPPED_WEIGHT = 2**29


class CodedMatrix(NamedTuple):
    """The training matrix, column by column, with each value replaced by its rank among its feature's distinct values.

    A feature with more than MAX_CODES values is long. Its ranks are split: column f holds `rank >> low_bits[f]`, and
    column n_features + f the bits that this drops. A node reads the second only if all its rows agree in the first.
    """

    wide: Array  # uint16 (features, stride)
    narrow: Array  # uint8 (features, 2 * stride): the same memory, for columns of at most NARROW_CODES codes
    stride: int
    low: Array  # uint8 (planes, n_rows): the other columns. One of over 8 bits takes two planes, the low byte first
    low_plane: Array  # int32 (features,): each long feature's first
    n_rows: int
    n_features: int
    n_codes: Array  # int32 (columns,), missing included
    missing_code: Array  # int32 (columns,): the number of codes for present values
    low_bits: Array  # int32 (columns,): 0 but for a long feature
    # The value of each rank, in one of these two. A long feature's last value is repeated to fill its last code.
    values32: Array
    values64: Array
    in_float32: bool
    value_start: Array  # int64 (features,)
    level_start: Array  # int64 (columns,): where a categorical column's ranks start in a tree's table, else -1
    n_ranks: int  # the length of that table: the codes of all categorical columns
    # int32 (walk_length,): the features that are not constant, padded with n_features to a prime length
    walk_features: Array
    walk_length: int


class Sampling(NamedTuple):
    """How a tree weighs the rows."""

    n_rows: int
    n_draws: int  # 0 without a bootstrap
    weighted: bool
    weights: Array  # int32 (rows,): used if weighted and there are no draws
    # int64 (rows,): a weighted draw picks the first row whose bound is above a 62-bit number. With no draws, a thinned
    # tree keeps each row whose bound is above a number drawn for it.
    bounds: Array
    guide: Array  # int32: the first candidate row for each value of that number's top bits
    guide_shift: int
    thinned: bool
    # A bootstrap by class gives each stratum a range of the draws and a range of the bounds, which follow `members`.
    n_strata: int
    members: Array  # int32 (rows,): the rows, stratum by stratum
    stratum_draws: Array  # int64 (strata,): the draws of this stratum and the earlier ones
    stratum_bounds: Array  # int64 (strata + 1,)
    # If `total_weight` is not 0, counts are multiplied, and then scaled so that each class has an equal share of it.
    total_weight: int
    multipliers: Array  # float64 (rows,): whole numbers, so that their sums are exact in any order
    n_classes: int  # 1 if only the sum matters
    classes: Array  # int32 (rows,)
    # If there are groups, a tree draws those, and each row takes its group's count. `bounds` and `guide` are then the
    # groups', and `n_draws` is only the most distinct rows that a bag can hold.
    n_groups: int
    group_draws: int
    groups: Array  # int32 (rows,)


class WordLayout(Protocol):
    """Any bundle that tells how a node's word is divided."""

    @property
    def input_bits(self) -> int: ...


class GrowthParams(NamedTuple):
    """The parameters of growth, in the units that kernels use."""

    objective: Any  # one of `objectives`. Kernels are compiled for its type
    seed: int
    n_features: int
    input_bits: int
    n_outputs: int
    n_channels: int  # sums that score a split: one a class of each output, or one an output in regression
    random_cuts: bool  # extremely randomised trees
    max_features: int
    max_draws: int  # the search for features that vary ends here, once it has found one
    max_depth: int
    min_split_rows: int
    min_leaf_rows: int
    min_leaf_weight: int
    undiscounted_rows: int  # in a node of up to this many, a categorical column competes on equal terms
    discount_features: int  # the discount on levels is in full if this is `n_features`, and shrinks with it
    min_gain: float  # impurity decrease times weight, summed over outputs
    accuracy: float
    is_constrained: bool
    directions: Array  # int8 (features,) if `is_constrained`: 1 where predictions must not fall, -1 where not rise


# A tree while it grows is a table of node records: int32 (nodes, FIELDS), in any order, with siblings adjacent.
START = 0  # the node's first position in the row buffers
SIZE = 1  # its distinct rows
WEIGHT = 2
CHILD = 3  # its left child, or 0 for a leaf
TEST = 4  # the feature, shifted left by FLAG_BITS, and flags
# the threshold's key; a FINE split's place in `GrownTrees.fine_thresholds`; a categorical one's last rank on the left
KEY = 5
FIELDS = 6

FLAG_BITS = 4
SAW_MISSING, MISSING_LEFT, FINE, UNSEEN_LEFT = 1, 2, 4, 8  # flags of a split
ODD_DEPTH, PURE = 1, 2  # flags of a leaf. Its depth tells which of the two row buffers holds its rows.


class GrownTrees(NamedTuple):
    """A batch of finished trees where they were grown, laid out as in `Trees`, but for the keys of fine splits."""

    nodes: Array  # uint64
    n_nodes: Array  # int64 (trees,), on the host
    lists: Array  # int32
    n_listed: Array  # int64 (trees,), on the host
    leaf_values: Array  # float64 (leaves, outputs), for regression
    leaf_spread: Array  # float32 (leaves,), for regression: what the objective keeps of a leaf's loss
    leaf_rows: Array  # int32 (leaves,)
    leaf_weights: Array  # int32 (leaves,)
    fine_thresholds: Array  # float64, in any order: a fine split's key is its place here
    node_values: Array  # as in `Model`
    node_losses: Array
    input_bits: int


class Trees(NamedTuple):
    """What prediction needs.

    A tree's nodes are in breadth-first order, so its k-th split has the children 2k + 1 and 2k + 2. A node is one word,
    with the fields of `rules/node_word.py`.

    Inputs are 32-bit keys made from a row: input 0 is always 0, input 1 + f is feature f, and input
    1 + n_features + j is the rank of feature `fine_features[j]` among the thresholds that float32 cannot express.
    A row goes right if its key is above the node's. A numeric split's flag says that missing values go left.

    A leaf's key is its number within the tree (regression), its class if it is pure and there is one output, or else
    n_classes plus the offset in `lists` of `[n, total weight, class, weight, ... n pairs]`, in class order.

    A categorical split's flag says that unseen levels go left. Level n_levels is missing and n_levels + 1 is
    unseen. Up to MASK_LEVELS, the key has a bit set for each level that goes right. Beyond, it is the offset in
    `lists` of `[n, level, ... n levels]`: those that go the other way than unseen ones, ascending.

    Each split has `max_surrogates` words in `surrogates`, best first, then zeros. They are shaped like nodes, with no
    distance and never a fine input. A numeric one's flag says that keys above its own go left. A categorical one has
    no flag, and its key is the offset in the tree's `surrogate_lists` of `[n, 2 * level + goes right, ... n entries]`,
    ascending: the levels that the node saw.
    """

    nodes: Array  # uint64
    node_start: Array  # int64 (trees + 1,)
    lists: Array  # int32: for each tree, the entries of its nodes in node order
    list_start: Array  # int64 (trees + 1,)
    leaf_values: Array  # float64 (leaves, outputs), for regression
    n_levels: Array  # int32 (1 + features,), by input: 0 unless it is categorical
    fine_features: Array  # int32, ascending
    fine_start: Array  # int64 (fine features + 1,)
    fine_thresholds: Array  # float64, ascending within a feature
    class_start: Array  # int32 (outputs + 1,): classes are numbered through all outputs
    surrogates: Array  # uint64 (splits, max_surrogates): splits are counted through all trees, in node order
    surrogate_lists: Array  # int32: for each tree, the entries of its surrogates in their order
    surrogate_list_start: Array  # int64 (trees + 1,)
    max_surrogates: int
    n_trees: int
    n_features: int
    n_inputs: int
    input_bits: int
    n_outputs: int
    n_classes: int  # 0 for regression
    categorical: bool  # whether any feature is
    is_wide: bool = False
    distances: Array = np.zeros(
        0, np.int32
    )  # (nodes,) if `is_wide`. They follow from the nodes, so files leave them out


MISSING_KEY = 0xFFFFFFFF
ESCAPE = 255


class Counts(NamedTuple):
    """Positive integers, most of them small."""

    small: np.ndarray  # uint8: each count, or ESCAPE if it is not below that
    large: np.ndarray  # int32: the escaped counts, in order

    @classmethod
    def pack(cls, counts: np.ndarray) -> "Counts":
        return cls(np.minimum(counts, ESCAPE).astype(np.uint8), counts[counts >= ESCAPE].astype(np.int32))

    def unpack(self) -> np.ndarray:
        counts = self.small.astype(np.int32)
        counts[self.small == ESCAPE] = self.large
        return counts


@dataclass(frozen=True, eq=False)
class Model:
    """The trees, and what their leaves held in training. Leaves are counted through all trees, in node order."""

    trees: Trees
    leaf_rows: Counts  # distinct in-bag rows
    leaf_weights: Counts
    leaf_spread: np.ndarray  # float32, as in `GrownTrees`, but only for leaves of more than one row
    # Medians and clipped values do not add up from the leaves, so such a model keeps these two. Others have them empty.
    node_values: np.ndarray  # float64 (nodes, outputs): the prediction, or the second class's share
    node_losses: np.ndarray  # float64 (nodes,): weight times impurity, summed over outputs
    # What back ends derive from `trees`: copies on GPUs by device number, and the CPU's handle.
    resident: dict[int, Any] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy must not inherit the addresses in `resident`."""
        return Model, (
            self.trees,
            self.leaf_rows,
            self.leaf_weights,
            self.leaf_spread,
            self.node_values,
            self.node_losses,
        )


class OutOfBag(NamedTuple):
    """Running out-of-bag results, on the device that computes them."""

    totals: Array  # float64 (rows, classes or outputs): summed votes
    n_votes: Array  # int32 (rows,)
    losses: Array  # float64 (rows,): the share of outputs predicted wrong so far, or their mean squared error


def input_bits(n_features: int) -> int:
    """Bits for input 0, each feature, and a fine twin of each feature."""
    return (2 * n_features).bit_length()
