"""The local clusters that the tests of `gpuforest.dask` run on."""

import multiprocessing
from contextlib import contextmanager

from dask import config
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context

from gpuforest import RandomForestClassifier

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


@contextmanager
def two_worker_processes():
    settings = {"n_workers": 2, "threads_per_worker": 2, "memory_limit": "1500MB"}
    with config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        get_mp_context()  # its first call sets a list of its own
    # Workers are forked with these already imported, and so are those that replace the killed ones.
    multiprocessing.set_forkserver_preload(["gpuforest.dask"])
    with (
        config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        # Or else a worker that is killed twice, this far apart, would not be replaced.
        config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(**LOOPBACK, **settings) as own,
        Client(own) as client,
    ):
        yield client


def make(kind=RandomForestClassifier, n_estimators=9, **parameters):
    return kind(n_estimators, **{"random_state": 0, "device": "cpu", **parameters})


@contextmanager
def cluster_in_this_process(n_workers):
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, processes=False, protocol="tcp", **LOOPBACK) as own,
        Client(own, set_as_default=False) as client,
    ):
        yield client
