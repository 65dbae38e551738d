"""The single trees of a fitted forest.

`tree` is what users get. `splits` decodes packed nodes, from which `arrays` describes one tree, for `text` to print,
and `forest` describes them all, for the exports.
"""

from .tree import Tree, decision_path

__all__ = ["Tree", "decision_path"]
