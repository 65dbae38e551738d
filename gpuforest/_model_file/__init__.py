"""Model files and pickles.

`forests` takes an estimator apart and puts it together again. `values` and `labels` turn its attributes into JSON data
and arrays, `fitted` checks them against the trees, and `storage` writes and reads the file.
"""

from .forests import get_state, load, save, set_state

__all__ = ["get_state", "load", "save", "set_state"]
