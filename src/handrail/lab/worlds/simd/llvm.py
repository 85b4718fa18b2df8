"""Writes fused loops as an LLVM function of the arguments' and results' addresses, and the number of copies."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np

from handrail.lab.worlds.simd.instructions import CONVERSIONS, DECLARATIONS, INSTRUCTIONS, LANES, TYPES
from handrail.lab.worlds.simd.loops import Fusion, Loop
from handrail.lab.worlds.simd.program import Array, Operation, Repeat, Unsupported

_WORDS, _POINTERS = TYPES["i"], f"<{LANES} x ptr>"
_EVERY_LANE = f"{TYPES['b']} splat (i1 true)"
_LANE_NUMBERS = f"<{', '.join(f'i32 {lane}' for lane in range(LANES))}>"
_MOST_SLOTS = 2**14  # A megabyte, on the stack.
_PREAMBLE = f"""
@tables = external global i32
declare {_WORDS} @llvm.masked.gather.v{LANES}i32.v{LANES}p0({_POINTERS}, i32, {TYPES["b"]}, {_WORDS})
declare void @llvm.masked.scatter.v{LANES}i32.v{LANES}p0({_WORDS}, {_POINTERS}, i32, {TYPES["b"]})
declare {_WORDS} @llvm.smin.v{LANES}i32({_WORDS}, {_WORDS})
"""


class Writer:
    """`text` defines `@kernel`. It reads constants and irregular slot numbers from `tables`. All data is 32 bits."""

    def __init__(self, fusion: Fusion) -> None:
        if (slots := fusion.is_stored.sum()) > _MOST_SLOTS:
            raise Unsupported(f"{slots} slots")
        self._is_stored, self._address = fusion.is_stored, np.cumsum(fusion.is_stored) - 1
        self._lines: list[str] = []
        self._names, self._block, self._turn = count(), "entry", ""
        self._tables: dict[bytes, int] = {}
        self._registers: dict[bytes, str] = {}

        self._memory = self._let(f"alloca {_WORDS}, i32 {slots}, align 64")
        last = self._splat(self._let("sub i32 %copies, 1"))
        with self._counting("%copies", LANES) as first:
            lanes = self._let(f"add {_WORDS} {self._splat(first)}, {_LANE_NUMBERS}")
            # Spare lanes do the last copy's work again.
            self._copies = self._let(f"call {_WORDS} @llvm.smin.v{LANES}i32({_WORDS} {lanes}, {_WORDS} {last})")
            self._write(fusion.loops)
        header = "define internal void @kernel(ptr %inputs, ptr %outputs, i32 %copies) {"
        self.text = "\n".join([_PREAMBLE, *DECLARATIONS, header, "entry:", *self._lines, "ret void", "}"])
        self.tables = np.frombuffer(b"".join(self._tables), np.int32)

    def _write(self, loops: list[Any]) -> None:
        for loop in loops:
            if isinstance(loop, Repeat):
                with self._counting(loop.times):
                    self._write(loop.sections)
            else:
                self._write_loop(loop)

    def _write_loop(self, loop: Loop) -> None:
        self._registers = {}
        with self._counting(loop.size) as self._turn:
            for operation in loop.operations:
                value, result = self._compute(operation), operation.result
                self._registers[result.cells.tobytes()] = value
                if self._is_stored[result.cells.flat[0]]:
                    self._lines.append(f"store {_WORDS} {self._encoded(value, result)}, ptr {self._slot(result)}")

    def _compute(self, operation: Operation) -> str:
        name, operands, result = operation[:3]
        if name == "input":
            return self._gather(self._outside("%inputs", operation), result)
        if name == "output":
            words, places = self._encoded(self._value(operands[0]), result), self._outside("%outputs", operation)
            scatter = f"@llvm.masked.scatter.v{LANES}i32.v{LANES}p0"
            self._lines.append(f"call void {scatter}({_WORDS} {words}, {_POINTERS} {places}, i32 4, {_EVERY_LANE})")
            return words
        if name == "take":
            return self._gather(self._within(operands[1], self._value(operands[0])), result)
        kind, templates = operands[-1].dtype.kind, INSTRUCTIONS[name]
        if not (template := templates.get(kind + result.dtype.kind if templates is CONVERSIONS else kind)):
            raise Unsupported(f"{name} of {operands[-1].dtype}")
        return self._fill(template, kind, result.dtype.kind, *map(self._value, operands))

    def _value(self, array: Array) -> str:
        if array.is_constant:
            return self._decoded(self._splat(self._lookup(_bits(array))), array)
        if (key := array.cells.tobytes()) not in self._registers:
            self._registers[key] = self._decoded(self._let(f"load {_WORDS}, ptr {self._slot(array)}"), array)
        return self._registers[key]

    def _slot(self, array: Array) -> str:
        addresses = self._address[array.cells.ravel()]
        first = self._let(f"getelementptr {_WORDS}, ptr {self._memory}, i32 {addresses[0]}")
        return self._let(f"getelementptr {_WORDS}, ptr {first}, i32 {self._lookup(addresses - addresses[0])}")

    def _lookup(self, numbers: np.ndarray) -> str:
        """This turn's number."""
        if (numbers == numbers[0]).all():
            return str(numbers[0])
        if np.array_equal(numbers, np.arange(len(numbers))):
            return self._turn
        place = self._let(f"getelementptr i32, ptr {self._table(numbers)}, i32 {self._turn}")
        return self._let(f"load i32, ptr {place}")

    def _table(self, numbers: np.ndarray) -> str:
        start = self._tables.setdefault(numbers.astype(np.int32).tobytes(), sum(map(len, self._tables)))
        return self._let(f"getelementptr i8, ptr @tables, i32 {start}")

    def _within(self, table: Array, index: str) -> str:
        if table.is_constant:
            return self._let(f"getelementptr i32, ptr {self._table(_bits(table))}, {_WORDS} {index}")
        first = self._let(f"getelementptr {_WORDS}, ptr {self._memory}, i32 {self._address[table.cells.flat[0]]}")
        return self._rows(first, index, LANES, _LANE_NUMBERS)

    def _outside(self, addresses: str, operation: Operation) -> str:
        """This turn's element of each copy, in one of XLA's arrays."""
        place = self._let(f"getelementptr ptr, ptr {addresses}, i32 {operation.number}")
        first = self._let(f"call ptr @data(ptr {place})")
        return self._rows(first, self._copies, operation.result.cells.size, self._splat(self._turn))

    def _rows(self, first: str, rows: str, width: int, columns: str) -> str:
        starts = self._let(f"mul {_WORDS} {rows}, splat (i32 {width})")
        offsets = self._let(f"add {_WORDS} {starts}, {columns}")
        return self._let(f"getelementptr i32, ptr {first}, {_WORDS} {offsets}")

    def _gather(self, places: str, like: Array) -> str:
        gather = f"@llvm.masked.gather.v{LANES}i32.v{LANES}p0"
        words = self._let(f"call {_WORDS} {gather}({_POINTERS} {places}, i32 4, {_EVERY_LANE}, {_WORDS} poison)")
        return self._decoded(words, like)

    def _decoded(self, words: str, like: Array) -> str:
        kind = like.dtype.kind
        return self._fill(CONVERSIONS["ib"] if kind == "b" else INSTRUCTIONS["copy"]["i"], "i", kind, words)

    def _encoded(self, value: str, like: Array) -> str:
        kind = like.dtype.kind
        return self._fill(CONVERSIONS["bi"] if kind == "b" else INSTRUCTIONS["copy"][kind], kind, "i", value)

    def _splat(self, word: str) -> str:
        one = self._let(f"insertelement {_WORDS} poison, i32 {word}, i32 0")
        return self._let(f"shufflevector {_WORDS} {one}, {_WORDS} poison, {_WORDS} zeroinitializer")

    @contextmanager
    def _counting(self, limit: int | str, stride: int = 1) -> Iterator[str]:
        """A loop from 0, which runs at least once."""
        label, before = f"loop{next(self._names)}", self._block
        turn = f"%{label}.turn"
        self._lines += [f"br label %{label}", f"{label}:"]
        self._lines.append(f"{turn} = phi i32 [0, %{before}], [{turn}.next, %{label}.end]")
        self._block = label
        yield turn
        self._lines += [f"br label %{label}.end", f"{label}.end:", f"{turn}.next = add nuw nsw i32 {turn}, {stride}"]
        goes_on = self._let(f"icmp slt i32 {turn}.next, {limit}")
        self._lines += [f"br i1 {goes_on}, label %{label}, label %{label}.after", f"{label}.after:"]
        self._block = f"{label}.after"

    def _fill(self, template: str, kind: str, result_kind: str, *operands: str) -> str:
        name = f"%v{next(self._names)}"
        self._lines.append(template.format(*operands, r=name, T=TYPES[kind], R=TYPES[result_kind]))
        return name

    def _let(self, expression: str) -> str:
        return self._fill("{r} = {0}", "i", "i", expression)


def _bits(array: Array) -> np.ndarray:
    values = array.cells.ravel()
    return values.astype(np.int32) if array.dtype.kind == "b" else values.view(np.int32)
