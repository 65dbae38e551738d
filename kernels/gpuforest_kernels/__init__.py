"""The compiled half of gpuforest. Private: users import `gpuforest`.

Imports run one way: `cpu` or `cuda` -> `backend` -> `host` -> `model` -> `objectives` -> `jit` -> `rules` -> `arrays`.
"""
