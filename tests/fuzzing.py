"""Damages sample files and runs the commands that read them. Any traceback is a find.

python tests/fuzzing.py [SECONDS] [SEED] [TARGET ...] keeps each find in ./finds.
"""

import contextlib
import gzip
import io
import json
import random
import re
import sqlite3
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from profiler_files import WRITERS
from traced_programs import Program, read_back

from stepwatch.cli.app import main

TESTS = Path(__file__).parent
SAMPLES = TESTS / "released"
CSV = "series,index,value\n" + "".join(
    f"{name},{run},{100 + run % 3}.5\n" for run in range(9) for name in ("total_us_per_step", "b")
)
PROFILED = gzip.decompress((TESTS / "traces/given/two_streams.json.gz").read_bytes()).decode()
REPORT = "report @ --json --shapes --html ~/p.html --trace ~/t.json"
GATE = "--json --html ~/p.html"
SIM = "--out ~ --json --html ~/p.html"
# Each is a text, and commands in which @ is its file, ~ a scratch folder and $ the samples.
TARGETS = {
    "profiled": (PROFILED, [REPORT, "report @", "whatif @ --json", "compare @ $/trace.json"]),
    "trace.json": (None, [REPORT, "report @ $/trace.json", "compare $/perf.json @ --json"]),
    "perf.json": (
        None,
        [
            "report @ --json --html ~/p.html",
            "report @ $/slower.json",
            "compare @ $/slower.json --json",
            f"gate @ --history $/history.jsonl {GATE}",
        ],
    ),
    "pytest.json": (None, [f"gate @ --history ~/new.jsonl --record --commit c {GATE}"]),
    "history.jsonl": (None, [f"gate $/slower.json --history @ {GATE}"]),
    "csv": (CSV, [f"gate $/slower.json --history @ {GATE}"]),
    "stream.jsonl": (None, [f"sim @ {SIM}", "sim @ --out ~ --l2 --auto-sync"]),
    "handoff": ((TESTS / "streams/handoff.jsonl").read_text(), [f"sim @ --warm {SIM}"]),
    "tile_machine.toml": (None, [f"sim add --l2 --machine @ {SIM}"]),
    "gpu.toml": (None, [f"sim triton_gemm --set m=512 --set k=256 --machine @ {SIM}"]),
}
OF_A_PROFILER = [REPORT, "report @", "whatif @ --json", "whatif @ --scale solve=0.5"]
TARGETS |= dict.fromkeys(WRITERS, (None, OF_A_PROFILER))
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|-?\d[\w.+-]*|\btrue\b|\bfalse\b|\bnull\b')
_NUMBERS = [
    "0",
    "-1",
    "1",
    "2",
    "0.5",
    "1e-320",
    "1e-9",
    "1e17",
    "1e308",
    "NaN",
    "inf",
    "4096",
    "16777216",
    "2147483648",
    "1000000000",
]
_NUMBERS += ["3" + "0" * 15, "-3" + "0" * 15, "9" * 19, "9" * 400, "9" * 5000]
_OTHERS = [
    "null",
    "true",
    "[]",
    "{}",
    "[[]]",
    '""',
    '" "',
    '"\\ud800"',
    '"\\u0000"',
    '"1"',
    '"%s{"',
]
_OTHERS += ["[" * 900 + "]" * 900, '"' + "x<" * 3000 + '"']


def _change_a_token(text, dice):
    tokens = list(_TOKEN.finditer(text))
    if not tokens:
        return text
    token, other = dice.choice(tokens), dice.choice(tokens)[0]
    alike = other if token[0][0] == '"' else dice.choice(_NUMBERS)
    new = dice.choice([alike, alike, other, dice.choice(_OTHERS)])
    if dice.random() < 0.15:
        return text.replace(token[0], new) if len(new) < 50 else text
    return text[: token.start()] + new + text[token.end() :]


def _change_a_part(text, dice):
    parts = re.split(r"(?<=\n)|(?<=\},)", text)
    at, to = dice.randrange(len(parts)), dice.randrange(len(parts))
    parts[at : at + dice.choice([0, 1, 1, 5, 50])] = parts[to : to + dice.choice([0, 0, 1, 5])]
    return "".join(parts)


def damaged(text, dice):
    for _ in range(dice.choice([1, 1, 2, 4, 8])):
        text = dice.choice([_change_a_token] * 3 + [_change_a_part])(text, dice)
    data = text.encode(dice.choice(["utf-8"] * 15 + ["utf-16"]))
    data = gzip.compress(data, mtime=0) if dice.random() < 0.03 else data
    if dice.random() < 0.1:
        at = dice.randrange(len(data) + 1)
        data = data[:at] + dice.randbytes(2) + data[at + dice.choice([0, 2, len(data)]) :]
    return data


def _change_cells(path, dice):
    values = [None, 0, -1, 2**63 - 1, -(2**63), 2**62, 1e300, 0.5, "", "x<", b"\xff", 2**31, 3]
    with contextlib.closing(sqlite3.connect(path)) as file, file:
        found = file.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        tables = [name for (name,) in found]
        for table in dice.choices(tables, k=dice.choice([1, 2, 4, 8])):
            column = dice.choice([row[1] for row in file.execute(f"PRAGMA table_info({table})")])
            rows = f"rowid % {dice.choice([1, 3, 16])} = 0"
            file.execute(f'UPDATE {table} SET "{column}" = ? WHERE {rows}', [dice.choice(values)])


def _change_numbers(events, dice):
    for event in dice.sample(events, dice.choice([1, 2, 8])):
        event[dice.choice(["ts", "dur"])] = dice.choice([0, 1, 0.001, 10**6, 10**12, 4 * 10**12])


def damaged_profile(name, dice):
    """Changed bytes mostly break a binary file whole, so its values are changed too."""
    events = Program().run(read_back).events
    if name.endswith(".pb") or dice.random() < 0.3:
        _change_numbers(events, dice)
    with tempfile.TemporaryDirectory() as folder:
        path = WRITERS[name](Path(folder) / name, events)
        if name.endswith((".json", ".csv")):
            return damaged(path.read_text(), dice)
        if not name.endswith(".pb"):
            _change_cells(path, dice)
        data = bytearray(path.read_bytes())
    for at in dice.choices(range(len(data)), k=dice.choice([0, 0, 1, 2, 20])):
        data[at] = dice.randrange(256)
    return bytes(data[: dice.randrange(len(data))] if dice.random() < 0.05 else data)


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def fault_of(command, data):
    """What is wrong with how the command takes this file, or None."""
    out, err = io.StringIO(), io.StringIO()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="error"):
        (path := Path(folder) / "input").write_bytes(data)
        places = {"@": str(path), "~": folder, "$": str(SAMPLES)}
        words = [places.get(each[0], each[0]) + each[1:] for each in command.split()]
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                main(words)
        except SystemExit as ended:
            status = ended.code
        except Exception:
            return traceback.format_exc()
    if status == 2:
        return None if err.getvalue().count("\n") == 1 else f"not one line: {err.getvalue()}"
    try:
        "--json" in words and json.loads(out.getvalue(), parse_constant=_refuse)
    except ValueError as error:
        return f"bad JSON: {error}"
    return None


def trial(target, seed):
    text, commands = TARGETS[target]
    dice = random.Random(f"{target} {seed}")
    if target in WRITERS:
        data = damaged_profile(target, dice)
    else:
        data = damaged(text or (SAMPLES / target).read_text(), dice)
    return data, fault_of(dice.choice(commands), data)


if __name__ == "__main__":
    seconds, seed = map(int, [*sys.argv[1:3], *("60", "0")[len(sys.argv) - 1 :]])
    deadline, seen, trials = time.monotonic() + seconds, set(), 0
    while time.monotonic() < deadline:
        seed += 1
        for target in sys.argv[3:] or TARGETS:
            began, trials = time.monotonic(), trials + 1
            data, fault = trial(target, seed)
            fault = fault or ("slow" if time.monotonic() - began > 5 else None)
            kind = fault and (target, *re.findall(r"line \d+, in \w+", fault)[-1:])
            if fault and kind not in seen:
                seen.add(kind)
                Path("finds").mkdir(exist_ok=True)
                Path("finds", f"{seed}-{target}").write_bytes(data)
                lines = [line[:200] for line in fault.splitlines() if "^^" not in line]
                print(f"--- {seed}-{target}", *lines[-5:], sep="\n", flush=True)
    print(f"{trials:,} trials, {len(seen)} finds")
