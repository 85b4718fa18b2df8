"""Fuses a program's operations into loops, so that most values never leave the registers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from handrail.lab.worlds.simd.program import Array, Operation, Program, Repeat

_UNREAD, _LATER_SECTION = -2, -1  # In place of a loop's number.
_ANYWHERE = -1  # In place of a slot's.


@dataclass
class Loop:
    size: int
    operations: list[Operation] = field(default_factory=list)


class Fusion:
    """Works back from the results, and puts each operation in the last loop that is soon enough for its readers.

    A large table is then computed in the loop that reduces it. What nothing reads is dropped.
    """

    def __init__(self, program: Program) -> None:
        self.is_stored = np.zeros(program.slot_count, bool)
        """For each slot, whether it passes from one loop to another, and so needs memory."""
        # For each slot: the first loop to read it, counted from the section's end, and whether others do.
        self._reader = np.full(program.slot_count, _UNREAD)
        self._is_shared = np.zeros(program.slot_count, bool)
        # And where that loop starts, if it only ever reads the slot on its way through one contiguous array.
        self._read_from = np.full(program.slot_count, _ANYWHERE)
        self.loops = self._fused(program.sections)

    def _fused(self, sections: list[Any]) -> list[Any]:
        fused: list[Any] = []
        for section in reversed(sections):
            is_repeat = isinstance(section, Repeat)
            fused[:0] = [Repeat(section.times, self._fused(section.sections))] if is_repeat else self._loops(section)
        return fused

    def _loops(self, operations: list[Operation]) -> list[Loop]:
        loops: list[Loop] = []
        for operation in reversed(operations):
            cells = operation.result.cells.ravel()
            readers = self._reader[cells]
            if (readers == _UNREAD).all() and not operation.is_needed:
                continue
            soonest = readers.max()
            is_in_step = (
                soonest >= 0
                and loops[soonest].size == len(cells)
                and operation.result.is_contiguous
                and ((readers == soonest) & (self._read_from[cells] == cells[0])).all()
            )
            latest = soonest if is_in_step else max(soonest + 1, 0)
            place = next((at for at in range(latest, len(loops)) if loops[at].size == len(cells)), len(loops))
            if place == len(loops):
                loops.append(Loop(len(cells)))
            loops[place].operations.insert(0, operation)
            if operation.name != "output" and (not is_in_step or self._is_shared[cells].any()):
                self.is_stored[cells] = True
            for number, operand in enumerate(operation.operands):
                self._read(operand, place, is_table=operation.name == "take" and number == 1)
        self._reader[self._reader >= 0] = _LATER_SECTION
        return loops[::-1]

    def _read(self, array: Array, place: int, is_table: bool) -> None:
        if array.is_constant:
            return
        cells = array.cells.ravel()
        reader, known = self._reader[cells], self._read_from[cells]
        start = cells[0] if array.is_contiguous and not is_table else _ANYWHERE
        self._is_shared[cells] |= (reader != _UNREAD) & (reader != place)
        is_read_sooner, is_first_reading, is_read_alike = reader > place, reader < place, known == start
        from_now_on = np.where(is_first_reading | is_read_alike, start, _ANYWHERE)
        self._read_from[cells] = np.where(is_read_sooner, known, from_now_on)
        self._reader[cells] = np.maximum(reader, place)
