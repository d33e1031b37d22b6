"""Vectors as values inside kernels. LLVM lowers them to whatever the host CPU has."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

STRIP = 32
"""Entries that one distance computation covers."""

SCORES = 16
"""Cluster scores that are added at once."""

_I32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"Vector({element}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _zeros(vector: Vector) -> Any:
    def codegen(context: Any, *_: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), None)

    return intrinsic(lambda _: (vector(), codegen))


no_mismatches = _zeros(Vector(types.uint16, STRIP))
no_distances = _zeros(Vector(types.float32, STRIP))
no_scores = _zeros(Vector(types.float64, SCORES))


def _splat(builder: Any, value: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, count), None)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, count), None))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, vector: Any) -> Any:
    """The address of the index-th whole vector in a contiguous array."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [index])


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """For arguments (vector, array, index, ...), the array's index-th vector."""
    address = _address(context, builder, signature.args[1], args[1], args[2], args[0].type)
    return builder.load(address, align=1)


@intrinsic
def add_mismatches(_: Any, total: Any, codes: Any, index: Any, code: Any) -> Any:
    """total + (vector `index` of codes != code)"""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = _load(context, builder, signature, args)
        differs = builder.icmp_unsigned("!=", loaded, _splat(builder, args[3], STRIP))
        return builder.add(args[0], builder.zext(differs, args[0].type))

    return total(total, codes, types.int64, types.uint16), codegen


@intrinsic
def add_weighted(_: Any, total: Any, mismatches: Any, weight: Any) -> Any:
    """total + mismatches * weight"""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counts = builder.uitofp(args[1], args[0].type)
        return builder.fadd(args[0], builder.fmul(counts, _splat(builder, args[2], STRIP)))

    return total(total, mismatches, types.float32), codegen


@intrinsic
def add_squares(_: Any, total: Any, coords: Any, index: Any, value: Any) -> Any:
    """total + (vector `index` of coords - value) ** 2"""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = _load(context, builder, signature, args)
        gap = builder.fsub(loaded, _splat(builder, args[3], STRIP))
        return builder.fadd(args[0], builder.fmul(gap, gap))

    return total(total, coords, types.int64, types.float32), codegen


@intrinsic
def least(_: Any, distances: Any, lanes: Any) -> Any:
    """The least distance among the lanes whose bit is set, as a key.

    A key is the distance's bits with the lane in the lowest five. Keys order as distances do,
    and the first lane wins a tie.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        keys = ir.VectorType(_I32, STRIP)
        bits = builder.and_(builder.bitcast(args[0], keys), keys([-STRIP] * STRIP))
        bits = builder.or_(bits, keys(list(range(STRIP))))
        chosen = builder.bitcast(args[1], ir.VectorType(ir.IntType(1), STRIP))
        bits = builder.select(chosen, bits, keys([2**31 - 1] * STRIP))
        reduce = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_I32, [keys]), f"llvm.vector.reduce.smin.v{STRIP}i32"
        )
        return builder.sext(builder.call(reduce, [bits]), ir.IntType(64))

    return types.int64(distances, types.uint32), codegen


@intrinsic
def distance_of(_: Any, key: Any) -> Any:
    """The distance that a key from `least` holds."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.and_(args[0], _I32(-STRIP)), ir.FloatType())

    return types.float32(types.int32), codegen


@intrinsic
def add_scores(_: Any, total: Any, table: Any, index: Any) -> Any:
    """total + vector `index` of table"""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], _load(context, builder, signature, args))

    return total(total, table, types.int64), codegen


@intrinsic
def add_parabolas(_: Any, total: Any, table: Any, index: Any, value: Any) -> Any:
    """total + (peak - bend * (value - centre) ** 2); the three are vectors `index` onwards."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        centre, bend, peak = (
            _load(context, builder, signature, (*args[:2], builder.add(args[2], args[2].type(i))))
            for i in range(3)
        )
        gap = builder.fsub(_splat(builder, args[3], SCORES), centre)
        fall = builder.fmul(bend, builder.fmul(gap, gap))
        return builder.fadd(args[0], builder.fsub(peak, fall))

    return total(total, table, types.int64, types.float64), codegen


@intrinsic
def store(_: Any, vector: Any, array: Any, index: Any) -> Any:
    """Write a vector as vector `index` of an array."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature.args[1], args[1], args[2], args[0].type)
        builder.store(args[0], address, align=1)
        return context.get_dummy_value()

    return types.none(vector, array, types.int64), codegen
