import cupy
import numpy as np


def level_ranks(coded, targets, sampling, growth, numbers):
    return cupy.zeros(0, np.uint16)
