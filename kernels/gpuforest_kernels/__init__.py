"""The compiled half of gpuforest. Private: users import `gpuforest`."""
