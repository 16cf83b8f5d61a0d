"""Deadlocks, overflows, reads of nothing and misused flags, each with how often it happens."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch.analysis.scheduler import NEVER, Schedule
from stepwatch.sim.machine import ALL_CORES, GLOBAL, Machine
from stepwatch.sim.simulation import Problem, Role
from stepwatch.sim.tile.footprints import Footprints
from stepwatch.sim.tile.lowering import Lowered, rank_in_core
from stepwatch.sim.tile.ordering import Ordering
from stepwatch.sim.tile.program import (
    BARRIER,
    SET_CROSS,
    SET_FLAG,
    WAIT_CROSS,
    WAIT_FLAG,
    Program,
    ragged_range,
)

Found = Iterator[tuple[Problem, int]]
_MOST_LOOKED_AT = 2_000


def _named(program: Program, row: int) -> str:
    return f"{program.form_at(row)} at {program.source_of(row)} ({program.place_of(row)})"


def overflows(program: Program, machine: Machine) -> Found:
    worst: dict[tuple[str, str], tuple[int, int]] = {}
    for number in np.flatnonzero(np.bincount(program.form)).tolist():
        form = program.forms[number]
        unit = machine.core[form.unit]
        for access in form.reads + form.writes:
            key = (unit.kind, access.space)
            if access.space != GLOBAL and access.size:
                limit = worst[key][0] if key in worst else unit.capacity[access.space]
                if access.end > limit:
                    worst[key] = (access.end, number)
    for (_, space), (end, number) in worst.items():
        row = program.first_uses[number]
        capacity = machine.core[program.forms[number].unit].capacity[space]
        message = (
            f"{space} overflows by {end - capacity:,} bytes: {_named(program, row)} reaches byte "
            f"{end:,}, and {space} holds {capacity:,}. Use smaller tiles or fewer buffers"
        )
        yield Problem("overflow", message, (program.source_of(row),)), 1


def unwritten_reads(program: Program, accesses: Footprints) -> Found:
    """Of a buffer. Work on a whole tile that is only partly loaded is usual, and passes."""
    if not len(accesses.row):
        return
    # Only the first use on each core counts, and it is enough to look at each distinct one.
    core = program.core[accesses.row].astype(np.int64)
    uses = (core * len(accesses.shapes) + accesses.footprint) * 2 + accesses.is_write
    first = np.unique(uses, return_index=True)[1]
    use, nth = ragged_range(np.diff(accesses.first_cell)[accesses.footprint[first]])
    cell = accesses.cells[accesses.first_cell[accesses.footprint[first]][use] + nth]
    place = np.unique(core[first][use] * len(accesses.cell_bytes) + cell, return_inverse=True)[1]
    row, is_write = accesses.row[first][use], accesses.is_write[first][use]
    written_at = np.full(len(place), len(program))
    np.minimum.at(written_at, place[is_write], row[is_write])
    is_fed = np.bincount(use, written_at[place] < row, len(first)) > 0
    for access in np.sort(first[~is_fed & ~accesses.is_write[first]])[:_MOST_LOOKED_AT].tolist():
        at, read = int(accesses.row[access]), accesses.access(access)
        if program.form_at(at).source:  # a stream need not list every write
            message = (
                f"{_named(program, at)} reads {read.space}, bytes {read.offset:,} to {read.end:,}, "
                "which nothing before it has written. Load or fill that tile first"
            )
            yield Problem("unwritten", message, (program.source_of(at),)), 1


def illegal_sync(program: Program, machine: Machine) -> Found:
    sync, uses = machine.sync, np.bincount(program.form, minlength=len(program.forms)).tolist()
    ids = dict.fromkeys((SET_FLAG, WAIT_FLAG), sync.flag_ids)
    ids |= dict.fromkeys((SET_CROSS, WAIT_CROSS), sync.cross_flag_ids)
    for number, form in enumerate(program.forms):
        if form.op in ids and not 0 <= form.id < ids[form.op]:
            fault = f"has an id outside 0 to {ids[form.op] - 1}"
        elif form.op == BARRIER and form.pipe == machine.core[form.unit].dispatcher:
            fault = "is a hardware error: the scalar pipe takes no barrier"
        else:
            continue
        if uses[number]:
            row = program.first_uses[number]
            yield (
                Problem("flag", f"{_named(program, row)} {fault}", (program.source_of(row),)),
                uses[number],
            )


def misused_flags(
    program: Program, machine: Machine, lowered: Lowered, ordering: Ordering
) -> Found:
    """For a launch that ended, so every wait had its set."""
    core, no_tasks = lowered.core, np.zeros(0, np.int32)
    for signal, sets in lowered.sets.items():
        room = 1 if signal.pipes else machine.sync.cross_flag_count
        nth = rank_in_core(core[sets], program.cores)[0]
        unread = []
        for receiver in [signal.unit] if signal.pipes else machine.peers(signal.unit, signal.scope):
            waits = lowered.waits.get((signal, receiver), no_tasks)
            starts = rank_in_core(core[waits], program.cores)[1]
            first, count = starts[core[sets]], np.diff(starts)[core[sets]]
            crowded = np.flatnonzero((nth >= room) & (nth - room < count))
            clearing = waits[first[crowded] + nth[crowded] - room]
            is_queued = bool(signal.pipes) and machine.sync.flags_queue
            if is_queued:
                early = lowered.row[clearing] > lowered.row[sets[crowded]]
            else:
                early = ~ordering.holds(clearing, sets[crowded])
            if early.any():
                rows = [int(lowered.row[each[early][0]]) for each in (sets[crowded], clearing)]
                yield _set_too_soon(program, rows[0], rows[1], room, is_queued), int(early.sum())
            if (left := sets[nth >= count]).size:
                unread.append((receiver, left))
        if unread:
            receivers, left = " and ".join(name for name, _ in unread), unread[0][1]
            times = int((core[left] == core[left[0]]).sum())
            yield _left_set(program, int(lowered.row[left[0]]), receivers, times, room), 1


def _set_too_soon(program: Program, row: int, wait: int, room: int, is_queued: bool) -> Problem:
    form = program.form_at(row)
    if form.op == SET_FLAG:
        fault = "can fire while the flag is still set"
        cure = (
            f"Use another id, or order it behind the wait with a flag from {form.to} to {form.pipe}"
        )
        cure = "Use another id, or wait first" if is_queued else cure
    else:
        fault, cure = f"can take its flag's count past {room}", "Add a flag in the other direction"
    message = (
        f"{_named(program, row)} {fault}, because nothing orders it after "
        f"{_named(program, wait)}. A set would be lost, and a later wait would hang. {cure}"
    )
    return Problem("flag", message, (program.source_of(row), program.source_of(wait)))


def _left_set(program: Program, row: int, receiver: str, times: int, room: int) -> Problem:
    excess = f", {times:,} times for a flag that counts to {room}" if times > room else ""
    message = (
        f"{_named(program, row)} is left set{excess}: no wait on {receiver} clears it, so it would "
        "release the next launch early. Wait for it before the end, or leave it out"
    )
    return Problem("flag", message, (program.source_of(row),))


def deadlocks(program: Program, machine: Machine, lowered: Lowered, schedule: Schedule) -> Found:
    """Every stuck queue leads to a cycle, or to a wait with no set. Only those are reported."""
    queue = lowered.tasks.queue
    head_of = {int(queue[head]): head for head in schedule.stuck}
    seen: set[int] = set()
    for head in sorted(schedule.stuck, key=lambda task: int(lowered.row[task])):
        chain: dict[int, int] = {}
        while head not in seen:
            seen.add(head)
            awaited = chain[head] = _awaited(lowered, schedule, head)
            if awaited == NEVER:
                yield _never_set(program, lowered, head), 1
                break
            head = head_of[int(queue[awaited])]
        else:
            if head in chain:
                links = list(chain.items())[list(chain).index(head) :]
                yield _cycle(program, lowered, links), 1


def _awaited(lowered: Lowered, schedule: Schedule, head: int) -> int:
    awaited, signal = schedule.stuck[head], lowered.steps[lowered.step[head]].signal
    if awaited < len(lowered.step) or signal is None:
        return awaited
    sets = lowered.sets[signal]  # a token stands for whichever of these would fire next
    is_near = (lowered.core[sets] == lowered.core[head]) | (signal.scope == ALL_CORES)
    return int(sets[(schedule.end[sets] < 0) & is_near][0])


def _never_set(program: Program, lowered: Lowered, wait: int) -> Problem:
    row, signal = int(lowered.row[wait]), lowered.steps[lowered.step[wait]].signal
    assert signal
    setter, core = signal.pipes[0] if signal.pipes else signal.unit, lowered.core[wait]
    sets = int((lowered.core[lowered.sets.get(signal, [])] == core).sum())
    waits = int((lowered.core[lowered.waits[signal, program.form_at(row).unit]] == core).sum())
    count = (
        f"{setter} sets it {sets:,} times for {waits:,} waits"
        if sets
        else f"{setter} never sets it"
    )
    if lowered.steps[lowered.step[wait]].is_for_all_cores:
        by_core = np.bincount(lowered.core[lowered.sets[signal]], minlength=program.cores)
        count = (
            f"core {by_core.argmin()} {setter} sets it {by_core.min():,} times for {waits:,} waits"
        )
    message = f"{_named(program, row)} waits for a flag that nothing sets: {count}"
    return Problem("deadlock", message, (program.source_of(row),))


def _cycle(program: Program, lowered: Lowered, links: list[tuple[int, int]]) -> Problem:
    def is_held_by_sync(link: tuple[int, int]) -> bool:
        """The others only wait to be dispatched, behind the next in the cycle."""
        head = link[0]
        return lowered.steps[lowered.step[head]].role in (Role.WAIT, Role.BARRIER) and (
            link[1] != lowered.tasks.edges[1].after[head]
        )

    rows = [(int(lowered.row[h]), int(lowered.row[a])) for h, a in filter(is_held_by_sync, links)]
    needs = [f"{_named(program, head)}, which needs {_named(program, row)}" for head, row in rows]
    message = (
        f"a cycle of waits: {', which is behind '.join(needs)}, which is behind the first. "
        "If a buffer starts out free, set its flag once before the loop"
    )
    return Problem("deadlock", message, tuple(program.source_of(r) for pair in rows for r in pair))
