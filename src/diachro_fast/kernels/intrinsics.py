"""SIMD vectors, prefetching, bit counting and stack arrays, which Numba does not expose.

Every intrinsic emits generic LLVM IR, which is lowered to the instructions that the processor has.
None checks bounds, and arrays must be C-contiguous. An index into a 2-D array is a row index, and
such an array must have `EMBEDDING_DIM` columns.

The first parameter of an intrinsic is Numba's typing context, which callers do not pass.
"""

# Numba has no type annotations for its extension API.
# mypy: allow-subclassing-any, allow-untyped-decorators

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from diachro_fast.kernels.jit import emit_array_view

EMBEDDING_DIM = 32
"""The number of columns in an embedding table, and of lanes in a vector."""
SIMD_BYTES = 64
"""The size of a SIMD block: the number of bytes that one operation compares or copies."""

_INT32 = ir.IntType(32)
_BYTE_POINTER = ir.IntType(8).as_pointer()
_SIMD_BLOCK = ir.VectorType(ir.IntType(8), SIMD_BYTES)


class VectorType(types.Type):
    """The Numba type of `EMBEDDING_DIM` values of `dtype`, held in vector registers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, EMBEDDING_DIM))


def _emit_address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """Emit a pointer to `pointee` at the element or row `args[1]` of the array `args[0]`."""
    array_type, index_type = signature.args[:2]
    data = context.make_array(array_type)(context, builder, args[0]).data
    index = context.cast(builder, args[1], index_type, types.intp)
    if array_type.ndim == 2:
        index = builder.mul(index, index.type(EMBEDDING_DIM))
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _emit_broadcast(builder: Any, value: Any, lane_count: int) -> Any:
    undefined = ir.Constant(ir.VectorType(value.type, lane_count), ir.Undefined)
    zero_indices = ir.Constant(ir.VectorType(_INT32, lane_count), None)
    vector = builder.insert_element(undefined, value, _INT32(0))
    return builder.shuffle_vector(vector, undefined, zero_indices)


def _get_accumulator_type(dtype: Any) -> VectorType:
    return VectorType(types.int16 if dtype == types.int8 else dtype)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of `array[index]`. An index out of bounds is harmless."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        address = _emit_address(context, builder, signature, args, ir.IntType(8))
        for_reading, max_locality, data_cache = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, for_reading, max_locality, data_cache])

    return types.void(array, index), emit_ir


@intrinsic
def load_uint64(_: Any, array: Any, index: Any) -> Any:
    """Return the 8 bytes `array[index : index + 8]` as a little-endian uint64."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, signature, args, ir.IntType(64))
        return builder.load(address, align=1)

    return types.uint64(array, index), emit_ir


@intrinsic
def mask_less_than(_: Any, array: Any, index: Any, limit: Any) -> Any:
    """Return a uint64 whose bit `i` is `array[index + i] < limit`, for one block of uint8."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = builder.load(_emit_address(context, builder, signature, args, _SIMD_BLOCK), align=1)
        is_less = builder.icmp_unsigned("<", block, _emit_broadcast(builder, args[2], SIMD_BYTES))
        return builder.bitcast(is_less, ir.IntType(SIMD_BYTES))

    return types.uint64(array, index, types.uint8), emit_ir


@intrinsic
def copy_simd_block(_: Any, source: Any, source_index: Any, target: Any, target_index: Any) -> Any:
    """Copy `SIMD_BYTES` bytes from `source[source_index:]` to `target[target_index:]`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        block = builder.load(_emit_address(context, builder, signature, args, _SIMD_BLOCK), align=1)
        target_signature = types.void(target, target_index)
        address = _emit_address(context, builder, target_signature, args[2:], _SIMD_BLOCK)
        builder.store(block, address, align=1)

    return types.void(source, source_index, target, target_index), emit_ir


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of the uint64 `bits`, or 64 if `bits` is 0."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), emit_ir


@intrinsic
def popcount(_: Any, bits: Any) -> Any:
    """Return the number of set bits in the uint64 `bits`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.uint64(types.uint64), emit_ir


@intrinsic
def fmax(_: Any, left: Any, right: Any) -> Any:
    """Return the maximum of two float32. Numba's `max` prevents a loop's vectorization."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 2)
        function = builder.module.declare_intrinsic("llvm.maxnum.f32", fnty=function_type)
        return builder.call(function, args)

    return types.float32(types.float32, types.float32), emit_ir


@intrinsic(prefer_literal=True)
def stack_array(_: Any, scalar_type: Any, length: Any) -> Any:
    """Return an uninitialized array of `scalar_type` and shape (length,), on the stack.

    `length` must be a compile-time constant, and the array must not outlive the calling function.
    """
    array_type = types.Array(scalar_type.dtype, 1, "C")

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # In the entry block, so that a call inside a loop does not grow the stack.
        with builder.goto_entry_block():
            data = builder.alloca(context.get_data_type(scalar_type.dtype), length.literal_value)
        data.align = SIMD_BYTES
        return emit_array_view(context, builder, array_type, data, args[1])

    return array_type(scalar_type, length), emit_ir


@intrinsic
def view_code_points(_: Any, text: Any, scalar_type: Any) -> Any:
    """Return the buffer of the string `text` as an array of `scalar_type`, without copying it.

    CPython stores a string with 1, 2 or 4 bytes per code point. The array is empty unless that is
    the size of `scalar_type`.
    """
    dtype = scalar_type.dtype
    array_type = types.Array(dtype, 1, "C")

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        string = context.make_helper(builder, text, args[0])
        has_item_size = builder.icmp_signed("==", string.kind, _INT32(dtype.bitwidth // 8))
        length = builder.select(has_item_size, string.length, string.length.type(0))
        data = builder.bitcast(string.data, context.get_data_type(dtype).as_pointer())
        return emit_array_view(context, builder, array_type, data, length)

    return array_type(text, scalar_type), emit_ir


@intrinsic
def make_zero_vector(_: Any, array: Any) -> Any:
    """Return a vector of zeros, of the type that `load_vector` returns for `array`."""
    vector_type = _get_accumulator_type(array.dtype)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector_type), None)

    return vector_type(array), emit_ir


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Return the `EMBEDDING_DIM` values at `array[index]`. int8 is widened to int16 for summing."""
    vector_type = _get_accumulator_type(array.dtype)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored_type = ir.VectorType(context.get_value_type(array.dtype), EMBEDDING_DIM)
        address = _emit_address(context, builder, signature, args, stored_type)
        vector = builder.load(address, align=1)
        if vector_type.dtype == array.dtype:
            return vector
        return builder.sext(vector, context.get_value_type(vector_type))

    return vector_type(array, index), emit_ir


@intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` at `array[index]`. The call does not compile if their dtypes differ."""
    if vector != VectorType(array.dtype):
        return None

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _emit_address(context, builder, signature, args, args[2].type)
        builder.store(args[2], address, align=1)

    return types.void(array, index, vector), emit_ir


@intrinsic
def add_vectors(_: Any, total: Any, vector: Any) -> Any:
    """Return `total + vector`, for int16 vectors."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.add(args[0], args[1])

    return total(total, vector), emit_ir


@intrinsic
def add_scaled_vector(_: Any, total: Any, vector: Any, factor: Any) -> Any:
    """Return `total + vector * factor`, for float32 vectors and a scalar `factor`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[1], _emit_broadcast(builder, args[2], EMBEDDING_DIM))
        return builder.fadd(args[0], product)

    return total(total, vector, types.float32), emit_ir
