"""The compiled half of gpuforest. Private: users import `gpuforest`.

Imports run one way: a back end (`cpu`, `cuda`) -> `rules` -> `tables`.
"""
