"""A deliberately naive reading of the rules: one tick at a time, and one big graph."""

from collections import Counter, defaultdict, deque
from itertools import combinations

PIPES = {
    "AIC": ["SCALAR", "MTE2", "MTE1", "CUBE", "FIXP"],
    "AIV0": ["SCALAR", "MTE2", "VEC", "MTE3"],
    "AIV1": ["SCALAR", "MTE2", "VEC", "MTE3"],
}


def peers(unit):
    return ["AIV0", "AIV1"] if unit == "AIC" else ["AIC"]


def unit_of(op):
    return op.get("core", 0), op["unit"]


def pipe_of(op):
    if op["op"] == "wait_cross" or op.get("pipe") == "ALL":
        return "SCALAR"
    return (
        op["from"]
        if op["op"] == "set_flag"
        else op["to"]
        if op["op"] == "wait_flag"
        else op["pipe"]
    )


def signals(op):
    """Those that a set adds to, or that a wait takes from."""
    core, unit = unit_of(op)
    if op["op"] in ("set_flag", "wait_flag"):
        return [(core, unit, op["from"], op["to"], op["id"])]
    if op["op"] == "set_cross":
        return [(core, unit, peer, op["id"]) for peer in peers(unit)]
    return (
        [(core, peer, unit, op["id"]) for peer in peers(unit)] if op["op"] == "wait_cross" else []
    )


def run(ops):
    """Each op's start and end on the machine `ideal`. Those that never run are left out."""
    programs, queues, busy_until = defaultdict(deque), defaultdict(deque), Counter()
    flags, times, now = Counter(), {}, 0
    for number, op in enumerate(ops):
        programs[unit_of(op)].append(number)

    def is_empty(unit, pipe):
        return not queues[unit, pipe] and busy_until[unit, pipe] <= now

    def try_head(unit, pipe):
        if not queues[unit, pipe] or busy_until[unit, pipe] > now:
            return False
        op = ops[queues[unit, pipe][0]]
        if op["op"].startswith("wait") and not all(flags[each] for each in signals(op)):
            return False
        if op.get("pipe") == "ALL" and not all(is_empty(unit, p) for p in PIPES[unit[1]][1:]):
            return False
        for each in signals(op):
            flags[each] += 1 if op["op"].startswith("set") else -1
        busy_until[unit, pipe] = now + op.get("cycles", 0)
        times[queues[unit, pipe].popleft()] = (now, busy_until[unit, pipe])
        return True

    def try_dispatch(unit):
        if not programs[unit] or not is_empty(unit, "SCALAR"):
            return False
        queues[unit, pipe_of(ops[programs[unit][0]])].append(programs[unit].popleft())
        return True

    while True:
        while any(try_dispatch(u) or any(try_head(u, p) for p in PIPES[u[1]]) for u in programs):
            pass
        if max(busy_until.values(), default=0) <= now:
            return times
        now += 1


def faults(ops):
    """The kinds of problem in a stream that does not deadlock, and whose cross flags each come
    from one pipe."""
    after, sets, waits = defaultdict(set), defaultdict(list), defaultdict(list)
    for i, op in enumerate(ops):
        after[i, "start"].add((i, "end"))
        for each in signals(op):
            (sets if op["op"].startswith("set") else waits)[each].append(i)
    for (i, one), (j, other) in combinations(enumerate(ops), 2):
        if unit_of(one) != unit_of(other):
            continue
        same_pipe = pipe_of(one) == pipe_of(other)
        covers = other["op"] in ("set_flag", "set_cross", "barrier")
        in_order = pipe_of(one) != "VEC" or covers or one["op"] in ("wait_flag", "barrier")
        if pipe_of(one) == "SCALAR" or other.get("pipe") == "ALL" or (same_pipe and in_order):
            after[i, "end"].add((j, "start"))
    for signal in waits:
        for i, j in zip(sets[signal], waits[signal], strict=False):
            after[i, "end"].add((j, "start"))

    def is_before(i, j):
        seen, todo = set(), [(i, "end")]
        while todo:
            new = after[todo.pop()] - seen
            seen |= new
            todo += new
        return (j, "start") in seen

    def clash(one, other):
        return any(
            space == space2
            and max(at, at2) < min(at + size, at2 + size2)
            and (space == "GM" or unit_of(one) == unit_of(other))
            for space, at, size in one.get("writes", [])
            for space2, at2, size2 in other.get("writes", []) + other.get("reads", [])
        )

    found = set()
    for (i, one), (j, other) in combinations(enumerate(ops), 2):
        if (clash(one, other) or clash(other, one)) and not (is_before(i, j) or is_before(j, i)):
            found.add("race")
    for signal, setters in sets.items():
        room = 1 if len(signal) == 5 else 16
        pairs = zip(waits[signal], setters[room:], strict=False)
        if len(setters) > len(waits[signal]) or not all(is_before(*pair) for pair in pairs):
            found.add("flag")
    return found
