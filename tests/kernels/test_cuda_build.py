"""Every kernel compiles and assembles for old, current and new GPUs, and keeps to its registers on an H100."""

import re

import numpy as np
import pytest

from gpuforest import RandomForestClassifier, RandomForestRegressor
from tests.analysis import test_explain, test_oob_importance, test_proximity
from tests.estimators import test_quantiles
from tests.gpu_check.kernels import resources
from tests.image import test_image
from tests.reference.parity import assert_same_forest, every_size_class


@pytest.fixture
def launched(machine, monkeypatch):
    """Each kernel, with argument types that a real call gave it."""
    from gpuforest_kernels.cuda import runtime

    for kernel in runtime.KERNELS:
        monkeypatch.setattr(kernel, "loaded", {})
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=14_000), random.integers(0, 5, 14_000)])
    y = X[:, 0] + X[:, 1] + random.normal(size=len(X)) > 2
    settings = {"max_depth": 7, "max_surrogates": 1, "categorical_features": [1], "oob_score": True, "random_state": 0}
    RandomForestRegressor(1, max_depth=7, min_samples_leaf=2, device="cuda").fit(X, X[:, 0] + y).predict(X[:5])
    RandomForestRegressor(1, criterion="absolute_error", device="cuda").fit(X[:99], y[:99])
    with pytest.warns(UserWarning):  # one tree leaves most rows without an out-of-bag vote
        RandomForestClassifier(1, device="cuda", **settings).fit(X, y).predict(X[:5])
    for module in (test_explain, test_image, test_oob_importance, test_proximity, test_quantiles):
        module.launch_every_kernel()
    assert [kernel.function.__name__ for kernel in runtime.KERNELS if not kernel.loaded] == []
    return [(kernel, next(iter(kernel.loaded))[1:3]) for kernel in runtime.KERNELS]


@pytest.mark.parametrize("capability", ["75", "120"])
def test_every_kernel_assembles(launched, capability):
    for kernel, variant in launched:
        cubin = kernel.cubin(*variant, capability)
        assert cubin.read_bytes().startswith(b"\x7fELF")
        assert kernel.function.__name__.encode() + b"\0" in cubin.read_bytes()
        assert f".target sm_{capability}" in cubin.with_suffix(".ptx").read_text()


def test_kernels_that_stream_rows_take_64_registers_and_stacks_stay_small_for_sm_90(launched):
    for kernel, variant in launched:
        name, used = kernel.function.__name__, resources(kernel.cubin(*variant, "90"))
        if name in ("measure_large", "sum_large", "part_large", "split_medium", "walk_trees"):
            assert 0 < used["registers"] <= 64 and used["stack"] <= 320, name
        else:
            assert used["stack"] <= 64, name


@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_build_for_the_newest_gpus_gives_the_cpu_forest(machine, n_classes):
    """From sm_100 on, the compiler takes another path."""
    from gpuforest_kernels import cuda

    machine.capability = "120"
    assert_same_forest(every_size_class(n_classes), cuda, max_surrogates=1)
    assert "120" in {capability for *_, capability in cuda.small.split_small.loaded}


def fusable_products(ptx):
    """Float products that are, or that ptxas may have, fused with a sum. The runner could not show the second kind."""
    found = re.findall(r"\b(?:fma|mad)\.\S*f(?:32|64)\s[^;]*", ptx)
    for function in re.split(r"\.(?:entry|func)\b", ptx):
        products = set(re.findall(r"\bmul\.f(?:32|64)\s+(%\w+)", function))
        for line, *operands in re.findall(r"\b((?:add|sub)\.f(?:32|64)\s+%\w+, (\S+), (\S+));", function):
            found += [line] * bool(products & set(operands))
    return found


def test_fusable_products_are_noticed():
    assert fusable_products("mul.f32 %f1, %f2, %f3; add.f32 %f4, %f1, %f2;")
    assert fusable_products("fma.rn.f64 %fd1, %fd2, %fd3, %fd4;")
    assert not fusable_products("mul.rn.f32 %f1, %f2, %f3; add.f32 %f4, %f1, %f2;")


def test_no_product_can_fuse_with_a_sum(launched):
    for kernel, variant in launched:
        ptx = kernel.cubin(*variant, "90").with_suffix(".ptx").read_text()
        assert fusable_products(ptx) == [], kernel.function.__name__
