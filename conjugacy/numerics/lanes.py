"""A Numba type that holds one float64 for each of `LANES` rows.

Arithmetic on it is LLVM vector arithmetic, which compiles to whatever registers the processor
has. So the kernels read like scalar code, keep their temporaries out of memory, and depend
neither on the loop vectoriser nor on `fastmath`: infinities and NaN keep their meaning.
A scalar operand stands for the same value in every lane.

Numba's cache watches only the file that defines a kernel: after editing this one, touch
`kernels.py`.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 32
EXP_CUTOFF = -600.0  # far enough from underflow that products are not subnormal, which is slow

FLOATS = ir.VectorType(ir.DoubleType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(64), LANES)
_FUSABLE = ("contract",)  # a product and a sum may become one instruction
_MANTISSA_BITS = 52


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="MixtureLanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


_lanes = _Lanes()


def constant(value: float, kind: Any = FLOATS) -> Any:
    return ir.Constant(kind, [value] * LANES)


def _shuffled(builder: Any, vector: Any, order: Iterable[int]) -> Any:
    indices = list(order)
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices)
    return builder.shuffle_vector(vector, vector, mask)


def broadcast(builder: Any, value: Any) -> Any:
    if value.type == FLOATS:
        return value
    first = builder.insert_element(ir.Constant(FLOATS, None), value, ir.IntType(32)(0))
    return _shuffled(builder, first, [0] * LANES)


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """The signature and code generator of an operation from lanes or scalars to lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(broadcast(builder, value) for value in values))

    return _lanes(*(kind if kind == _lanes else types.float64 for kind in operands)), generate


def _define_operator(instruction: str, *functions: Any) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=_FUSABLE)

    pairs = [(_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes)]
    for function in functions:
        type_callable(function)(lambda _: lambda a, b: _lanes if (a, b) in pairs else None)
        for pair in pairs:
            lower_builtin(function, *pair)(_lanewise(emit)[1])


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    ]
    first = cgutils.get_item_pointer(
        context, builder, array_type, array, [*index, index[0].type(0)]
    )
    return builder.bitcast(first, FLOATS.as_pointer())


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """`array[*index, :]`, of a C-ordered float64 array whose last axis has length `LANES`."""
    return _lanes(array, index), lambda *call: call[1].load(_address(*call), align=8)


@intrinsic
def store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[*index, :] = value`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.none(array, index, _lanes), generate


@intrinsic
def filled(typing_context: Any, value: Any) -> Any:
    """One value in every lane."""
    return _lanewise(lambda builder, vector: vector, value)


def _select(builder: Any, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), if_less, otherwise)


@intrinsic
def where_less(typing_context: Any, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
    """`if_less if left < right else otherwise`, lane by lane."""
    return _lanewise(_select, left, right, if_less, otherwise)


def emit_sum(builder: Any, vector: Any) -> Any:
    while half := vector.type.count // 2:
        vector = builder.fadd(
            _shuffled(builder, vector, range(half)),
            _shuffled(builder, vector, range(half, 2 * half)),
        )
    return builder.extract_element(vector, ir.IntType(32)(0))


@intrinsic
def lane_sum(typing_context: Any, value: Any) -> Any:
    """The sum over the lanes, by halves."""
    return types.float64(_lanes), lambda *call: emit_sum(call[1], call[3][0])


def polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Horner's rule on the even and on the odd terms, which halves the chain of dependent steps."""

    def horner(own: list[float]) -> Any:
        value = constant(own[-1])
        for coefficient in own[-2::-1]:
            product = builder.fmul(value, square, flags=_FUSABLE)
            value = builder.fadd(product, constant(coefficient), flags=_FUSABLE)
        return value

    square = builder.fmul(x, x)
    odd = builder.fmul(horner(coefficients[1::2]), x, flags=_FUSABLE)
    return builder.fadd(odd, horner(coefficients[::2]), flags=_FUSABLE)


def emit_mantissa(builder: Any, x: Any) -> tuple[Any, Any]:
    """m and n such that x = m 2ⁿ and 1 ≤ m < 2, for x ≥ 1. n is a vector of integers."""
    shift, one = constant(_MANTISSA_BITS, INTEGERS), builder.bitcast(constant(1.0), INTEGERS)
    bits = builder.bitcast(x, INTEGERS)
    exponent = builder.lshr(builder.sub(bits, one), shift)
    return builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), FLOATS), exponent


def emit_exp(builder: Any, x: Any) -> Any:
    # exp(x) = 2ⁿ 2ʳ with |r| ≤ 1/2. Adding `rounder` leaves n in the lowest bits.
    slope = np.polynomial.Chebyshev.interpolate(
        lambda r: np.expm1(r * math.log(2)) / r, 9, domain=[-0.5, 0.5]
    ).convert(kind=np.polynomial.Polynomial)
    rounder = constant(1.5 * 2.0**_MANTISSA_BITS)
    power = builder.fmul(x, constant(1 / math.log(2)), flags=_FUSABLE)
    rounded = builder.fadd(power, rounder, flags=_FUSABLE)
    remainder = builder.fsub(power, builder.fsub(rounded, rounder), flags=_FUSABLE)
    fraction = polynomial(builder, remainder, [1.0, *slope.coef.tolist()])
    exponent = builder.shl(builder.bitcast(rounded, INTEGERS), constant(_MANTISSA_BITS, INTEGERS))
    value = builder.bitcast(builder.add(builder.bitcast(fraction, INTEGERS), exponent), FLOATS)
    return _select(builder, constant(EXP_CUTOFF), x, value, constant(0.0))


@intrinsic
def exp(typing_context: Any, value: Any) -> Any:
    """exp(x) for x ≤ 0, to about the rounding error of x. It is 0 below `EXP_CUTOFF` and at NaN."""
    return _lanewise(emit_exp, value)


def emit_log(builder: Any, x: Any) -> Any:
    # x = 2ⁿ m with √½ ≤ m < √2, and log m = 2 artanh((m - 1) / (m + 1)).
    shift = constant(_MANTISSA_BITS, INTEGERS)
    bits = builder.bitcast(x, INTEGERS)
    lowest = constant(int(np.sqrt(0.5).view(np.int64)), INTEGERS)
    exponent = builder.ashr(builder.sub(bits, lowest), shift)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), FLOATS)
    one = constant(1.0)
    ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
    series = polynomial(builder, builder.fmul(ratio, ratio), [2 / n for n in range(1, 21, 2)])
    # Few processors convert vectors of 64-bit integers.
    narrow = builder.trunc(exponent, ir.VectorType(ir.IntType(32), LANES))
    whole = builder.fmul(builder.sitofp(narrow, FLOATS), constant(math.log(2)))
    return builder.fadd(whole, builder.fmul(ratio, series))


@intrinsic
def log(typing_context: Any, value: Any) -> Any:
    """log(x) for finite x > 0 that is not subnormal."""
    return _lanewise(emit_log, value)


def emit_intrinsic(builder: Any, name: str, x: Any) -> Any:
    """One of LLVM's own functions of a vector, such as "sqrt"."""
    kind, name = ir.FunctionType(x.type, [x.type]), f"llvm.{name}.v{x.type.count}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])


@intrinsic
def sqrt(typing_context: Any, value: Any) -> Any:
    """The square root in each lane."""
    return _lanewise(lambda builder, x: emit_intrinsic(builder, "sqrt", x), value)
