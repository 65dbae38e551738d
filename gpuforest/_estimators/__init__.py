"""The scikit-learn estimators. Each holds its parameters and a `FittedForest`, and calls on the lower layers."""
