"""Arrays as bare pointers, and named tuples of them as one pointer to their fields.

Numba passes a tuple field by field and copies all of it at each use. For a workspace of forty arrays, that would be
most of the code that it has to compile. Once the helpers are inlined, the machine code is the same either way.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic, lower_getattr_generic, models, register_model

from ..toolchain.numba_compat import AttributeTemplate, alloca_once, infer_getattr


class Bundle(types.Type):
    """A named tuple on the stack of the function that made it, which therefore must not return it.

    A subclass of the tuple may have a dict `fixed`, of the fields whose values its kernels are compiled for.
    """

    def __init__(self, tuple_type: Any) -> None:
        self.tuple_type, self.fields, self.instance_class = tuple_type, tuple_type.fields, tuple_type.instance_class
        self.fixed = getattr(self.instance_class, "fixed", {})
        super().__init__(f"Bundle({self.instance_class.__module__}.{tuple_type})")

    def __getitem__(self, index: int) -> Any:
        return self.tuple_type[index]


@register_model(Bundle)
class _BundleModel(models.PrimitiveModel):
    def __init__(self, manager: Any, bundle: Bundle) -> None:
        super().__init__(manager, bundle, manager.lookup(types.voidptr).get_value_type())


@infer_getattr
class _BundleFields(AttributeTemplate):
    key = Bundle

    def generic_resolve(self, bundle: Bundle, name: str) -> Any:
        return bundle[bundle.fields.index(name)] if name in bundle.fields else None


def _field_address(context: Any, builder: Any, bundle: Bundle, address: Any, index: int) -> Any:
    """Every field has a word to itself."""
    word = builder.gep(address, [context.get_constant(types.intp, 8 * index)], inbounds=True)
    return builder.bitcast(word, context.get_value_type(bundle[index]).as_pointer())


@lower_getattr_generic(Bundle)
def _load_field(context: Any, builder: Any, bundle: Bundle, address: Any, name: str) -> Any:
    index = bundle.fields.index(name)
    if name in bundle.fixed:
        return context.get_constant(bundle[index], bundle.fixed[name])
    return builder.load(_field_address(context, builder, bundle, address, index))


def make_bundle(context: Any, builder: Any, bundle: Bundle, fields: list[Any]) -> Any:
    words = alloca_once(builder, context.get_value_type(types.int64), size=max(len(fields), 1))
    address = builder.bitcast(words, context.get_value_type(bundle))
    for index, field in enumerate(fields):
        builder.store(field, _field_address(context, builder, bundle, address, index))
    return address


def pointer_type(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return types.CPointer(kind.dtype)
    if isinstance(kind, types.BaseNamedTuple) and len(kind):
        fields = [pointer_type(field) for field in kind]
        if not all(
            isinstance(field, types.Number | types.Boolean | types.CPointer | Bundle) or not len(field)
            for field in fields
        ):
            raise TypeError(f"a field of {kind} is longer than a word")
        return Bundle(types.BaseTuple.from_types(fields, kind.instance_class))
    return kind


@intrinsic
def pointers(_: Any, arrays: Any) -> Any:
    """A contiguous array, or a bundle of them, as bare pointers: no reference counts, no test for a negative index."""

    def convert(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.BaseNamedTuple) and len(kind):
            fields = [convert(context, builder, field, builder.extract_value(value, i)) for i, field in enumerate(kind)]
            return make_bundle(context, builder, pointer_type(kind), fields)
        return value

    return pointer_type(arrays)(arrays), lambda context, builder, _, values: convert(
        context, builder, arrays, values[0]
    )
