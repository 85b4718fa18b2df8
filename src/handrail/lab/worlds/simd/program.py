"""A jaxpr as elementwise operations on numbered slots of memory, each of which holds one number of every copy.

An array is a NumPy array of slot numbers. So slicing, broadcasting and joining happen here, and cost nothing later.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from handrail.lab.worlds.simd.instructions import INSTRUCTIONS

_DTYPES = tuple(map(np.dtype, (np.float32, np.int32, np.uint32, bool)))
_VIEWS: dict[str, Callable[..., Any]] = {
    "copy": lambda cells: cells,
    "reshape": lambda cells, new_sizes, **_: cells.reshape(new_sizes),
    "squeeze": lambda cells, dimensions: cells.squeeze(dimensions),
    "transpose": lambda cells, permutation: cells.transpose(permutation),
    "slice": lambda cells, start_indices, limit_indices, strides: cells[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * cells.ndim))
    ],
    "broadcast_in_dim": lambda cells, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(cells, tuple(set(range(len(shape))) - set(broadcast_dimensions))), shape
    ),
}
_REDUCTIONS = {"reduce_max": "max", "reduce_min": "min", "reduce_or": "or", "reduce_and": "and", "reduce_sum": "add"}


class Unsupported(Exception):
    """The function cannot be a kernel, and is left to XLA."""


@dataclass(frozen=True, eq=False)
class Array:
    cells: np.ndarray
    """Slot numbers, or a constant's own values."""
    dtype: np.dtype[Any]
    is_constant: bool = False

    @property
    def is_contiguous(self) -> bool:
        return bool((np.diff(self.cells.ravel()) == 1).all())

    def viewed(self, view: Callable[..., Any], *arguments: Any, **named: Any) -> "Array":
        return replace(self, cells=np.asarray(view(self.cells, *arguments, **named)))


class Operation(NamedTuple):
    """Its arrays have one shape. `input` and `output` move the argument or result of that `number`."""

    name: str
    operands: list[Array]
    result: Array
    number: int = 0
    is_needed: bool = False  # Even if nothing later reads it.


class Repeat(NamedTuple):
    times: int
    sections: list[Any]


Section = list[Operation] | Repeat
"""Each ends before the next begins."""


def constant(value: Any, dtype: Any) -> Array:
    return Array(np.asarray(value, dtype), _checked(dtype), is_constant=True)


def _checked(dtype: Any) -> np.dtype[Any]:
    if dtype not in _DTYPES:
        raise Unsupported(dtype)
    return np.dtype(dtype)


class Program:
    def __init__(self, jaxpr: ClosedJaxpr) -> None:
        self.slot_count = 0
        self.sections: list[Any] = [[]]
        inputs = [self._allocate(aval.shape, aval.dtype) for aval in jaxpr.in_avals]
        for number, array in enumerate(inputs):
            self._add(Operation("input", [], array, number))
        for number, array in enumerate(self._call(jaxpr, inputs)):
            self._add(Operation("output", [array], self._like(array), number, is_needed=True))

    def _call(self, closed: ClosedJaxpr, arguments: Sequence[Array]) -> list[Array]:
        jaxpr: Any = closed.jaxpr
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for each, value in zip(jaxpr.constvars, closed.consts, strict=True):
            known[each] = constant(value, each.aval.dtype)

        def read(var: Any) -> Array:
            dtype = var.aval.dtype
            return constant(var.val, dtype) if isinstance(var, Literal) else known[var]

        for equation in jaxpr.eqns:
            known.update(zip(equation.outvars, self._apply(equation, list(map(read, equation.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: JaxprEqn, operands: list[Array]) -> list[Array]:
        name, params = equation.primitive.name, equation.params
        aval: Any = equation.outvars[0].aval
        match name:
            case "jit":
                return self._call(params["jaxpr"], operands)
            case "scan" if _only_carries(equation):
                fixed = len(operands) - len(equation.outvars)
                return self._repeat(params["length"], params["jaxpr"], operands[:fixed], operands[fixed:])
            case "iota":
                return [constant(np.indices(aval.shape)[params["dimension"]], aval.dtype)]
            case "concatenate" | "stack":
                join, axis = (np.stack, "axis") if name == "stack" else (np.concatenate, "dimension")
                return [Array(join([self._stored(each).cells for each in operands], params[axis]), aval.dtype)]
            case "unstack":
                return [operands[0].viewed(np.take, at, params["axis"]) for at in range(len(equation.outvars))]
            case "reshape" if params["dimensions"]:
                raise Unsupported("a reshape that also transposes")
            case "select_n" if operands[0].dtype != bool or len(operands) != 3:
                raise Unsupported("a choice by number")
            case "integer_pow" if params["y"] == 2:
                return [self._elementwise("mul", operands[0], operands[0])]
            case "dynamic_slice":
                return [self._take(operands[0], dict(enumerate(operands[1:])), params["slice_sizes"], aval.shape)]
            case "gather" if _takes_blocks(params, len(aval.shape)):
                axes = params["dimension_numbers"].start_index_map
                starts = {axis: operands[1].viewed(np.take, at, -1) for at, axis in enumerate(axes)}
                return [self._take(operands[0], starts, params["slice_sizes"], aval.shape)]
        if name in _VIEWS:
            return [operands[0].viewed(_VIEWS[name], **params)]
        if name in _REDUCTIONS:
            return [self._reduce(_REDUCTIONS[name], operands[0], params["axes"])]
        if name not in INSTRUCTIONS or params.get("rounding_method") == jax.lax.RoundingMethod.AWAY_FROM_ZERO:
            raise Unsupported(name)
        return [self._elementwise(name, *operands, dtype=aval.dtype)]

    def _elementwise(self, name: str, *operands: Array, dtype: Any = None) -> Array:
        shape = np.broadcast_shapes(*(each.cells.shape for each in operands))
        result = self._allocate(shape, operands[0].dtype if dtype is None else dtype)
        self._add(Operation(name, [each.viewed(np.broadcast_to, shape) for each in operands], result))
        return result

    def _reduce(self, name: str, array: Array, axes: tuple[int, ...]) -> Array:
        """The total's slots repeat along the axes, and each element is folded into its own."""
        shape = [size for axis, size in enumerate(array.cells.shape) if axis not in axes]
        total = self._elementwise("copy", constant(np.full(shape, _identity(name, array.dtype)), array.dtype))
        repeated = total.viewed(np.expand_dims, axes).viewed(np.broadcast_to, array.cells.shape)
        self._add(Operation(name, [repeated, array], repeated))
        return total

    def _take(self, table: Array, starts: dict[int, Array], sizes: Sequence[int], shape: Sequence[int]) -> Array:
        """Blocks of these `sizes`, from `starts` that differ between copies. As in XLA, they are kept in bounds."""
        places = np.arange(table.cells.size).reshape(table.cells.shape)
        index = constant(places[tuple(map(slice, sizes))].ravel(), np.int32)
        for axis, start in starts.items():
            start = self._elementwise("max", start, constant(0, start.dtype))
            start = self._elementwise("min", start, constant(places.shape[axis] - sizes[axis], start.dtype))
            start = self._elementwise("mul", start, constant(np.prod(places.shape[axis + 1 :]), start.dtype))
            index = self._elementwise("add", index, start.viewed(np.expand_dims, -1))
        result = self._allocate(index.cells.shape, table.dtype)
        is_in_order = table.is_constant or table.is_contiguous
        self._add(Operation("take", [index, table if is_in_order else self._elementwise("copy", table)], result))
        return result.viewed(np.reshape, shape)

    def _repeat(self, times: int, body: ClosedJaxpr, fixed: list[Array], first: list[Array]) -> list[Array]:
        if not times:
            raise Unsupported("a scan of no length")
        carried = list(map(self._like, first))

        def carry(arrays: list[Array]) -> None:
            for array, place in zip(arrays, carried, strict=True):
                self._add(Operation("copy", [array], place, is_needed=True))

        carry(first)
        outer, self.sections = self.sections, [[]]
        # The body reads copies, so that it may write its results in any order.
        before = [self._elementwise("copy", each) for each in carried]
        self.sections.append([])
        carry(self._call(body, fixed + before))
        self.sections = [*outer, Repeat(times, self.sections), []]
        return carried

    def _stored(self, array: Array) -> Array:
        return self._elementwise("copy", array) if array.is_constant else array

    def _like(self, array: Array) -> Array:
        return self._allocate(array.cells.shape, array.dtype)

    def _allocate(self, shape: Sequence[int], dtype: Any) -> Array:
        first, self.slot_count = self.slot_count, self.slot_count + int(np.prod(shape))
        return Array(np.arange(first, self.slot_count).reshape(shape), _checked(dtype))

    def _add(self, operation: Operation) -> None:
        if operation.result.cells.size:
            self.sections[-1].append(operation)


def _identity(name: str, dtype: np.dtype[Any]) -> Any:
    if name in ("max", "min") and dtype.kind != "b":
        lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return lowest if name == "max" else highest
    return ~np.zeros((), dtype) if name == "and" else 0


def _only_carries(scan: JaxprEqn) -> bool:
    """Whether it neither slices an input nor stacks an output. Either has an axis more outside the body than inside."""
    body = scan.params["jaxpr"]
    outside: list[Any] = [each.aval for each in (*scan.invars, *scan.outvars)]
    return [aval.shape for aval in outside] == [aval.shape for aval in (*body.in_avals, *body.out_avals)]


def _takes_blocks(params: dict[str, Any], rank: int) -> bool:
    """Whether a gather is as plain as `table[indices]`."""
    numbers = params["dimension_numbers"]
    blocks_are_last = numbers.offset_dims == tuple(range(rank - len(numbers.offset_dims), rank))
    fills = params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP
    return blocks_are_last and not fills and not numbers.operand_batching_dims
