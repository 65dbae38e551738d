"""The single trees of a fitted forest.

`tree` is what users get. `arrays` decodes its packed nodes, and `text` prints them.
"""

from .tree import Tree, decision_path

__all__ = ["Tree", "decision_path"]
