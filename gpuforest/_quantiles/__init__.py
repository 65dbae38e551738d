"""Quantile forests: the training targets in each leaf, their quantiles for new rows, and intervals."""
