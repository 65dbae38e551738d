"""Every public name has a docstring, whose NumPy-style Parameters section lists the parameters of its signature."""

import inspect
import re
from functools import cached_property

import gpuforest
from gpuforest import Description, Importance, Prototypes, ProximityMatrix, Sweep, Tree, TreeArrays
from gpuforest.export import MaskedTrees, ShapTree
from gpuforest.metrics import Averages, ByOutput, ClassificationReport, RegressionReport

MODULES = [gpuforest, gpuforest.dask, gpuforest.export, gpuforest.image, gpuforest.metrics, gpuforest.plot]
EXPORTED = [getattr(module, name) for module in MODULES for name in module.__all__]
# Users get these from a call and never make them, so their constructors are not public.
RESULTS = [Description, Importance, Prototypes, ProximityMatrix, Sweep, Tree, TreeArrays]
RESULTS += [gpuforest.Explanation, gpuforest.PartialDependence]
RESULTS += [MaskedTrees, ShapTree, Averages, ByOutput, ClassificationReport, RegressionReport]


def own_members(cls):
    """The public methods and properties, without those that scikit-learn supplies."""
    for name, member in inspect.getmembers(cls):
        function = member.fget if isinstance(member, property) else member
        function = member.func if isinstance(member, cached_property) else function
        is_ours = inspect.isroutine(function) and (getattr(function, "__module__", None) or "").startswith("gpuforest")
        if is_ours and not name.startswith("_"):
            yield f"{cls.__name__}.{name}", member


def documented_parameters(thing):
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", inspect.getdoc(thing), re.MULTILINE | re.DOTALL)
    entries = re.findall(r"^([\w*]+(?:, [\w*]+)*)(?: :|$)", section[1] if section else "", re.MULTILINE)
    return [name.lstrip("*") for entry in entries for name in entry.split(", ")]


def test_every_public_name_documents_its_parameters():
    public = {f"{thing.__module__}.{thing.__name__}": thing for thing in EXPORTED}
    for cls in filter(inspect.isclass, EXPORTED):
        public.update(own_members(cls))
    assert {"RandomForestClassifier.predict_proba", "Tree.tree_", "RegressionReport.from_values"} <= public.keys()

    faults = []
    for name, thing in public.items():
        if not thing.__doc__:
            faults.append(f"{name} has no docstring")
        elif callable(thing) and thing not in RESULTS:
            taken = [parameter for parameter in inspect.signature(thing).parameters if parameter != "self"]
            if sorted(documented_parameters(thing)) != sorted(taken):
                faults.append(f"{name} documents {documented_parameters(thing)}, and takes {taken}")
    assert not faults
