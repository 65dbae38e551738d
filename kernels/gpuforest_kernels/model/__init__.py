"""Finished trees: building a model from them, slicing, summing up, pruning and checking it."""
