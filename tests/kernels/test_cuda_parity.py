"""The CUDA back end gives the CPU's codes, trees and predictions, bit for bit."""

import pytest
from hypothesis import given, settings

from tests import ptx
from tests.reference.parity import EDGES, assert_same_forest, every_size_class
from tests.reference.problems import OPTIONS, problems, random_problem


@pytest.fixture
def gpu(cuda):
    from gpuforest_kernels import cuda as back_end

    return back_end


@pytest.fixture
def small_classes(gpu, monkeypatch):
    """Size classes so low that a few hundred rows reach them all."""
    for name, value in {
        "BLOCK_SHAPES": [
            shape._replace(rows=rows) for shape, rows in zip(gpu.growth.BLOCK_SHAPES, (48, 64, 128), strict=True)
        ],
        "CHUNK_ROWS": 100,
        "HISTOGRAM_BYTES_PER_ROW": 2**17,
    }.items():
        monkeypatch.setattr(gpu.growth, name, value)


@settings(max_examples=200)
@given(problem=problems())
def test_random_problems(gpu, problem):
    assert_same_forest(problem, gpu)


@settings(max_examples=100)
@given(problem=problems(sizes=(129, 300, 700)))
def test_random_problems_in_every_size_class(gpu, small_classes, problem):
    assert_same_forest(problem, gpu)


@pytest.mark.parametrize("fixed", OPTIONS.values(), ids=OPTIONS)
def test_other_criteria_and_constraints(gpu, small_classes, fixed):
    for seed in range(16):
        assert_same_forest(random_problem(seed, (1, 5, 33, 70, 300), fixed), gpu)


@pytest.mark.parametrize("order", ptx.ORDERS)
@pytest.mark.parametrize("n_classes", [0, 3])
def test_thread_order_changes_nothing(gpu, machine, order, n_classes):
    machine.order = order
    assert_same_forest(every_size_class(n_classes), gpu, max_surrogates=1)
    assert {"sum_large", "split_medium", "split_small"} <= set(machine.kernels)


@pytest.mark.parametrize("edge", EDGES)
def test_edges(gpu, small_classes, edge):
    assert_same_forest(EDGES[edge], gpu)
