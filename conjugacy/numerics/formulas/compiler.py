"""Compile formulas to one fused loop over a tile of rows, with a point in each lane.

The loop is built with llvmlite, which is Numba's own compiler without its front end, so it takes
milliseconds. It is kept for as long as the process lives, and serves any data: a formula's numbers
are passed to it, and are not part of it.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from conjugacy.numerics import lanes
from conjugacy.numerics.formulas import algebra, functions
from conjugacy.numerics.formulas.functions import Vector
from conjugacy.numerics.formulas.nodes import Formula, Source, node, ordered
from conjugacy.numerics.lanes import FLOATS, LANES

TILE = 64  # rows, whose predictors then stay in the fastest cache
_INDEX = ir.IntType(64)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_compiling = threading.Lock()

# An operation, the steps that are its arguments, and what else the code depends on.
type Step = tuple[str, tuple[int, ...], Any]
type Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Program:
    """A loop, and the numbers to call it with.

    The function at `address` takes ten 64-bit integers: the addresses of the varying inputs
    (inputs, TILE, LANES), of the uniform inputs (inputs, LANES), of the `columns` (columns, rows)
    and of the `numbers`; the number of rows, the tile's first row and its length; and the addresses
    of the running total (LANES,), of the stored outputs (outputs, TILE, LANES) and of the averaged
    outputs (outputs, rows).
    """

    address: int
    columns: np.ndarray
    numbers: np.ndarray


def compile_rows(
    varying: Sequence[Formula],
    uniform: Sequence[Formula],
    summed: Formula,
    stored: Sequence[Formula] = (),
    averaged: Sequence[Formula] = (),
    alike: bool = False,
) -> Program:
    """A loop that adds `summed` over rows, keeps `stored`, and averages `averaged` over lanes.

    If the lanes are all `alike`, the first is their average, and most of the work is left out.
    """
    steps: list[Step] = []
    position: dict[Formula, int] = {}
    numbers: list[float] = []
    columns: list[np.ndarray] = []

    def number(value: float) -> int:
        special = value in (0, 1, -1)
        steps.append(("literal", (), value) if special else ("number", (), len(numbers)))
        numbers.extend([] if special else [value])
        return len(steps) - 1

    def place(root: Formula) -> int:
        for each in ordered([root]) if root not in position else ():
            if each in position:
                continue
            operation, arguments = each.operation, tuple(position[a] for a in each.arguments)
            if operation == "constant":
                position[each] = number(each.detail)
                continue
            detail = each.detail
            if operation == "column":
                columns.append(detail)
                detail = len(columns) - 1
            elif operation == "unknown":
                operation = "varying" if each in varying else "uniform"
                detail = (varying if each in varying else uniform).index(each)
            elif operation == "sum":
                arguments, detail = (*map(number, detail), *arguments), None
            elif operation in functions.SYMMETRIC:
                arguments += (place(algebra.absolute(each.arguments[0])),)
            steps.append((operation, arguments, detail))
            position[each] = len(steps) - 1
        return position[root]

    summed, logarithms = _without_logarithms(summed, uniform)
    logged = tuple((place(weight), place(excess)) for weight, excess in logarithms)
    outputs = place(summed), logged, tuple(map(place, stored)), tuple(map(place, averaged))
    with _compiling:
        address = _compile(tuple(steps), *outputs, alike)[0]
    return Program(address, np.array(columns, float, ndmin=2), np.array(numbers, float))


def _without_logarithms(
    summed: Formula, uniform: Sequence[Formula]
) -> tuple[Formula, list[tuple[Formula, Formula]]]:
    """Take out each term c × log(1 + z) whose c is the same in all rows, as the pair (c, z).

    Such terms are summed as one logarithm of a product, which is most of a logistic row's work.
    """
    offset, terms = algebra.summands(summed)
    kept, found = [(offset, algebra.ONE)], []
    for term, weight in terms.items():
        powers = (
            dict(zip(term.arguments, term.detail, strict=True))
            if term.operation == "product"
            else {term: 1}
        )
        varying = [base for base in powers if base.source & (Source.DATA | Source.LATENT)]
        inner = varying[0] if len(varying) == 1 and powers[varying[0]] == 1 else algebra.ONE
        rest = algebra.multiply(
            weight, *(algebra.power(b, e) for b, e in powers.items() if b is not inner)
        )
        if not all(x in uniform for x in ordered([rest]) if x.operation == "unknown"):
            kept.append((weight, term))
        elif inner.operation == "softplus":
            x = inner.arguments[0]
            kept.append((1.0, algebra.multiply(rest, algebra.select(algebra.less(x, 0), 0, x))))
            found.append((rest, node("decay", algebra.absolute(x))))
        elif inner.operation == "log1p" and inner.arguments[0].low >= 0:
            found.append((rest, inner.arguments[0]))
        else:
            kept.append((weight, term))
    return algebra.combine(kept), found


@cache
def _machine_options() -> dict[str, Any]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return {"cpu": binding.get_host_cpu_name(), "features": features, "opt": 2, "jit": True}


@cache
def _compile(
    steps: tuple[Step, ...],
    summed: int,
    logged: Pairs,
    stored: tuple[int, ...],
    averaged: tuple[int, ...],
    alike: bool,
) -> tuple[int, Any]:
    """The loop's address, and the engine that owns its code."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_INDEX] * 10), "rows")
    _Loop(function, alike).emit(steps, summed, logged, stored, averaged)
    options = _machine_options()
    machine = binding.Target.from_default_triple().create_target_machine(**options)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return engine.get_function_address("rows"), engine


@cache
def _callback(function: Callable[..., np.ndarray]) -> Any:
    """Lets the loop call a function that it has no instructions for, on (arguments, LANES)."""

    def call(address: int, count: int) -> None:
        block = np.frombuffer((ctypes.c_double * (count * LANES)).from_address(address))
        with np.errstate(all="ignore"):
            block[:LANES] = function(*block.reshape(count, LANES))

    return _CALLBACK(call)


class _Loop:
    """Emits the steps that no row changes before the loop, and the others inside it."""

    def __init__(self, function: Any, alike: bool) -> None:
        self.alike = alike
        self.builder = ir.IRBuilder(function.append_basic_block())
        (self.varying, self.uniform, self.columns, self.numbers, self.rows) = function.args[:5]
        (self.start, self.count, self.total, self.stored, self.averaged) = function.args[5:]
        self.row: Any = None

    def _pointer(self, base: Any, kind: Any, offset: Any) -> Any:
        offset = _INDEX(offset) if isinstance(offset, int) else offset
        return self.builder.gep(self.builder.inttoptr(base, kind.as_pointer()), [offset])

    def _in_tile(self, base: Any, index: int) -> Any:
        return self._pointer(base, FLOATS, self.builder.add(_INDEX(index * TILE), self.row))

    def _in_rows(self, base: Any, index: int) -> Any:
        builder = self.builder
        offset = builder.add(
            builder.mul(_INDEX(index), self.rows), builder.add(self.start, self.row)
        )
        return self._pointer(base, ir.DoubleType(), offset)

    def _load(self, pointer: Any) -> Vector:
        return Vector(
            self.builder, lanes.broadcast(self.builder, self.builder.load(pointer, align=8))
        )

    def _step(self, operation: str, arguments: list[Vector], detail: Any) -> Vector:
        match operation:
            case "literal":
                return Vector(self.builder, lanes.constant(detail))
            case "number":
                return self._load(self._pointer(self.numbers, ir.DoubleType(), detail))
            case "uniform":
                return self._load(self._pointer(self.uniform, FLOATS, detail))
            case "varying":
                return self._load(self._in_tile(self.varying, detail))
            case "column":
                return self._load(self._in_rows(self.columns, detail))
            case "sum":
                count = len(arguments) // 2
                weights, terms = arguments[1 : count + 1], arguments[count + 1 :]
                return reduce(Vector.__add__, map(Vector.__mul__, weights, terms), arguments[0])
            case "product":
                powers = [
                    functions.power(x if exponent > 0 else 1 / x, abs(exponent))
                    for x, exponent in zip(arguments, detail, strict=True)
                ]
                return reduce(Vector.__mul__, powers)
            case "call":
                return self._call(detail, arguments)
        return (functions.FUNCTIONS | functions.SYMMETRIC)[operation](*arguments)

    def _call(self, function: Callable[..., np.ndarray], arguments: list[Vector]) -> Vector:
        builder = self.builder
        block = cgutils.alloca_once(builder, FLOATS, size=len(arguments))
        for index, argument in enumerate(arguments):
            builder.store(argument.value, builder.gep(block, [_INDEX(index)]), align=8)
        address = ctypes.cast(_callback(function), ctypes.c_void_p).value
        kind = ir.FunctionType(ir.VoidType(), [_INDEX, _INDEX])
        target = builder.inttoptr(_INDEX(address), kind.as_pointer())
        builder.call(target, [builder.ptrtoint(block, _INDEX), _INDEX(len(arguments))])
        return self._load(block)

    def emit(
        self,
        steps: Sequence[Step],
        summed: int,
        logged: Pairs,
        stored: Sequence[int],
        averaged: Sequence[int],
    ) -> None:
        builder, values = self.builder, dict[int, Vector]()
        for index, (operation, arguments, detail) in enumerate(steps):
            if operation not in ("varying", "column") and all(a in values for a in arguments):
                values[index] = self._step(operation, [values[a] for a in arguments], detail)
        total = self._pointer(self.total, FLOATS, 0)
        before, entry = self._load(total), builder.block
        body, done = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        firsts = [_INDEX(0), lanes.constant(0.0)]
        firsts += [lanes.constant(1.0), lanes.constant(0, lanes.INTEGERS)] * len(logged)
        self.row, running, *products = phis = [builder.phi(first.type) for first in firsts]
        for index, (operation, arguments, detail) in enumerate(steps):
            if index not in values:
                values[index] = self._step(operation, [values[a] for a in arguments], detail)
        for index, step in enumerate(stored):
            builder.store(values[step].value, self._in_tile(self.stored, index), align=8)
        for index, step in enumerate(averaged):
            if self.alike:
                mean = builder.extract_element(values[step].value, ir.IntType(32)(0))
            else:
                mean = lanes.emit_sum(builder, (values[step] * (1 / LANES)).value)
            builder.store(mean, self._in_rows(self.averaged, index), align=8)
        after, carried = Vector(builder, running) + values[summed], []
        for (_, excess), mantissa, exponent in zip(
            logged, products[::2], products[1::2], strict=True
        ):
            product = Vector(builder, mantissa) * values[excess] + Vector(builder, mantissa)
            after = after + 0 * product  # an overflow must not be lost with the exponent
            mantissa, own = lanes.emit_mantissa(builder, product.value)
            carried += [mantissa, builder.add(exponent, own)]
        following = builder.add(self.row, _INDEX(1))
        for phi, first, later in zip(phis, firsts, [following, after.value, *carried], strict=True):
            phi.add_incoming(first, entry)
            phi.add_incoming(later, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, self.count), body, done)
        builder.position_at_end(done)
        for (weight, _), mantissa, exponent in zip(
            logged, carried[::2], carried[1::2], strict=True
        ):
            powers = Vector(builder, builder.sitofp(exponent, FLOATS))
            after += values[weight] * (
                functions.log(Vector(builder, mantissa)) + np.log(2).item() * powers
            )
        builder.store((before + after).value, total, align=8)
        builder.ret_void()
