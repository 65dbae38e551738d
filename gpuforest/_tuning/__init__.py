"""Sweeps over parameters. They fit estimators, as scikit-learn's searches do."""
