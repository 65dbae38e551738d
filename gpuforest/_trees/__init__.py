"""A fitted forest's trees as plain arrays and as text.

`splits` decodes packed nodes, from which `arrays` describes one tree, for `text` to print, and `forest` describes them
all, for the exports.
"""
