"""numba intrinsics for SIMD vectors of eight float32 lanes, so that eight fits run in parallel.

numba does not auto-vectorize loops this short.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, register_model
from numpy.typing import NDArray

from bayesgate.jit import intrinsic

LANE_COUNT = 8

type VectorArray = NDArray[np.float32]  # (vector_count, LANE_COUNT), C-contiguous.

_CACHE_LINE_BYTES = 64
_LANE_BYTES = 4
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Float32x8")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, model_manager: Any, vector_type: Any) -> None:
        super().__init__(model_manager, vector_type, _LLVM_VECTOR)  # type: ignore[no-untyped-call]


_VECTOR = _VectorType()


def allocate_vectors(vector_count: int) -> VectorArray:
    """Return zeroed vectors, aligned so that vectors 2n and 2n + 1 share a cache line."""
    element_count = vector_count * LANE_COUNT
    buffer = np.zeros(element_count + _CACHE_LINE_BYTES // _LANE_BYTES, np.float32)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // _LANE_BYTES
    return buffer[offset : offset + element_count].reshape(vector_count, LANE_COUNT)


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of `vectors[index]`, for an intrinsic whose arguments start with those."""
    vectors, index, *_ = arguments
    array = context.make_array(signature.args[0])(context, builder, vectors)
    return builder.gep(builder.bitcast(array.data, _LLVM_VECTOR.as_pointer()), [index])


@intrinsic
def load_vector(_typing_context: Any, vectors: Any, index: Any) -> Any:
    """Return `vectors[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_vector_pointer(context, builder, signature, arguments)
        return builder.load(pointer, align=_LANE_BYTES)

    return _VECTOR(vectors, types.intp), generate_code


@intrinsic
def store_vector(_typing_context: Any, vectors: Any, index: Any, value: Any) -> Any:
    """Set `vectors[index]` to `value`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *_, vector = arguments
        pointer = _emit_vector_pointer(context, builder, signature, arguments)
        builder.store(vector, pointer, align=_LANE_BYTES)

    return types.void(vectors, types.intp, _VECTOR), generate_code


@intrinsic
def copy_vector(
    _typing_context: Any, source: Any, source_offset: Any, target: Any, target_offset: Any
) -> Any:
    """Copy eight 32-bit elements from `source[source_offset:]` to `target[target_offset:]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def emit_pointer(array_type: Any, array: Any, offset: Any) -> Any:
            data = context.make_array(array_type)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [offset]), _LLVM_VECTOR.as_pointer())

        source_type, _, target_type, _ = signature.args
        source_array, source_index, target_array, target_index = arguments
        source_pointer = emit_pointer(source_type, source_array, source_index)
        target_pointer = emit_pointer(target_type, target_array, target_index)
        vector = builder.load(source_pointer, align=_LANE_BYTES)
        builder.store(vector, target_pointer, align=_LANE_BYTES)

    return types.void(source, types.intp, target, types.intp), generate_code


@intrinsic
def broadcast_scalar(_typing_context: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (scalar,) = arguments
        vector = ir.Constant(_LLVM_VECTOR, None)
        for lane in range(LANE_COUNT):
            vector = builder.insert_element(vector, scalar, ir.IntType(32)(lane))
        return vector

    return _VECTOR(types.float32), generate_code


def _define_binary_intrinsic(opcode: str) -> Any:
    """Return an intrinsic that applies the LLVM instruction `opcode` to two vectors."""

    def apply_instruction(_typing_context: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, opcode)(*arguments)

        return _VECTOR(_VECTOR, _VECTOR), generate_code

    return intrinsic(apply_instruction)


add_vectors = _define_binary_intrinsic("fadd")
multiply_vectors = _define_binary_intrinsic("fmul")
