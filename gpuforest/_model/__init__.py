"""`FittedForest`, which a fit gives and everything else takes, and the records that it is made of.

`state` turns one into plain values and arrays for files and pickles, and `checks` tells whether a file's are sound.
"""

from .bootstraps import Bagging, Bootstrap
from .forest import FittedForest
from .out_of_bag import OobResults, ReportSummary
from .targets import ClassLabels, TargetRange

__all__ = ["Bagging", "Bootstrap", "ClassLabels", "FittedForest", "OobResults", "ReportSummary", "TargetRange"]
