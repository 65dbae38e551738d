"""What a `FittedForest` tells about its data: importances and proximities.

An analysis is a function of the forest, the user's data and `RunOptions`. An estimator's method only calls it.
"""
