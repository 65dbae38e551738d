"""Pickles that later versions can open: they name only public paths, and carry a format number."""

from typing import Any

from .files import FORMAT, check_format, reading
from .migration import format_of, upgrade_pickle

_PUBLISHED: set[Any] = set()


class Stored:
    """The base of whatever a user can get and pickle. It must be exported from a module that calls `publish`.

    A class whose attributes hold private types turns them into plain values in `_to_plain`, and back in `_from_plain`.
    """

    def _to_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """It gets a copy of `vars(self)`."""
        return attributes

    def _from_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return attributes

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT, "attributes": self._to_plain(dict(vars(self)))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        source = f"The pickled {type(self).__name__}"
        check_format(source, format_of(state))
        with reading(source):
            vars(self).update(self._from_plain(dict(upgrade_pickle(type(self), state))))


def public_class(instance: object) -> Any:
    """The class of gpuforest that this is an instance of, directly or through a user's subclass."""
    return next(kind for kind in type(instance).__mro__ if kind in _PUBLISHED)


def publish(namespace: dict[str, Any]) -> None:
    """Given a public module's `globals()`, make that the module which pickle names for all that it exports."""
    for name in namespace["__all__"]:
        namespace[name].__module__ = namespace["__name__"]
        _PUBLISHED.add(namespace[name])
