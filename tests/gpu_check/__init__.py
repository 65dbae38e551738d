"""Programs that check the CUDA back end on a GPU host. `python -m tests.gpu_check` runs them all."""
