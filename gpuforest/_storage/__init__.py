"""Model files and pickles, of plain values and arrays. Nothing here knows what a forest is.

`files` writes and reads a file, for which `values` and `labels` make JSON data and arrays. `pickles` gives a class its
format number and its public path. `migration` alone knows the earlier formats.
"""
