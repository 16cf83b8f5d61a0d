"""Gives each reader huge, deep and explosive files, under a cap of 2 GiB of address space.

Each must end with status 2 and one line that names the file, within 20 s.
"""

import gzip
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import HERE, print_table

SAMPLES = HERE.parent / "tests" / "released"
MIB = 1 << 20
EVENT = b'{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":1,"dur":1},'
HEADER, LINE = b'{"format": 1}\n', b'{"unit":"AIV0","op":"x","pipe":"VEC","cycles":1}\n'
CSV = b"series,index,value\n"
COMMANDS = {
    "trace": "report @",
    "result": "gate @ --history none.jsonl",
    "history": f"gate {SAMPLES}/perf.json --history @",
    "stream": "sim @",
    "machine": "sim add --machine @",
}


def bomb(head, filler, gib=8):
    return gzip.compress(head) + gzip.compress(filler * (64 * MIB // len(filler))) * (16 * gib)


def numbered(pattern, count):
    return b"".join(pattern % number for number in range(count))


def sparse(path):
    path.write_bytes(b"{")
    os.truncate(path, 40 << 30)


def record_with(**fields):
    return json.dumps(json.loads((SAMPLES / "perf.json").read_text()) | fields).encode()


FOR_ALL = {
    "random bytes": lambda: os.urandom(50 * MIB),
    "40 GiB": sparse,
    "endless": lambda path: path.symlink_to("/dev/zero"),
    "a folder": lambda path: path.mkdir(),
    "a bomb of spaces": lambda: bomb(b'{"traceEvents":[', b" "),
    "deep lists": lambda: b'{"a":' + b"[" * 20 * MIB,
    "deep objects": lambda: b'{"traceEvents":[' + b'{"a":' * MIB,
    "a long string": lambda: b'{"traceEvents":[{"name":"' + b"x" * 300 * MIB + b'"}]}',
    "a long number": lambda: b'{"format":' + b"9" * (MIB // 2) + b"}",
    "many empty objects": lambda: b'{"a":[' + b"{}," * 20 * MIB + b"{}]}",
    "many line breaks": lambda: b"\n" * 200 * MIB,
    "a newer format": lambda: b'{"format": 2, "other": {}}\n',
}
FOR_ONE = {
    "trace": {
        "a bomb of events": lambda: bomb(b"[", EVENT),
        "a bomb of empty events": lambda: bomb(b"[", b"{},"),
        "a bomb of numbers": lambda: bomb(b"[", b"1,"),
        "a list of numbers": lambda: b"[" + b"1," * 25 * MIB + b"1]",
        "a list of empty objects": lambda: b"[" + b"{}," * 25 * MIB + b"{}]",
        "a long name": lambda: b"[" + EVENT.replace(b'"k"', b'"%b"' % (b"k" * 30 * MIB)),
        "a million threads": lambda: b"[" + numbered(EVENT.replace(b"7", b"%d"), 10**6),
        "a record with a long name": lambda: record_with(device="x" * 30 * MIB),
    },
    "result": {
        "a million series": lambda: b"{" + numbered(b'"%d":1,', 10**6) + b'"a":1}',
        "a million printed times": lambda: b"a time: [1 ns 2 ns 3 ns]\n" * 10**6,
    },
    "history": {
        "junk after a million runs": lambda: b'{"a":1}\n' * 999_999 + b"oops",
        "a clash after 900,000 rows": lambda: CSV + numbered(b"a%d,1,1.5\n", 900_000) + b"a1,1,2",
        "a long cell": lambda: CSV + b"x" * 100 * MIB + b",1,1",
        "many cells": lambda: CSV + b"," * 200 * MIB,
        "many runs of many series": lambda: (
            CSV + b"".join(b"%d,%d,1\n" % (n, n) for n in range(900_000))
        ),
    },
    "stream": {
        "too many lines": lambda: HEADER + LINE * 21_000_000,
        "junk after a million lines": lambda: HEADER + LINE * 10**6 + b"oops",
        "many fields": lambda: HEADER + LINE[:-2] + numbered(b',"f%d":1', 50_000) + b"}",
        "many rows": lambda: (
            HEADER
            + LINE.replace(b"}", b',"reads":[["GM",0,1,16000000,2]]}')
            + LINE.replace(b"}", b',"writes":[["GM",1,1,16000000,3]]}')
        ),
        "many cores": lambda: b'{"format": 1, "cores": 1000000000000}',
    },
    "machine": {
        "a deep key": lambda: b"a." * 200_000 + b"a = 1",
        "deep arrays": lambda: b"a = " + b"[" * 500_000,
        "its own base": lambda: b'base = "bad"',
    },
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


def attempt(reader, folder):
    command = [sys.executable, "-m", "stepwatch", *COMMANDS[reader].replace("@", "bad").split()]
    began = time.perf_counter()
    try:
        ended = subprocess.run(command, cwd=folder, capture_output=True, timeout=20, preexec_fn=cap)
        status, said = ended.returncode, ended.stderr.decode()
    except subprocess.TimeoutExpired:
        status, said = None, "no answer"
    is_right = status == 2 and said.count("\n") == 1 and "bad" in said and len(said) < 1000
    return f"{time.perf_counter() - began:.1f}", "yes" if is_right else "NO", said.strip()[-110:]


def rows():
    cases = [(name, make, COMMANDS) for name, make in FOR_ALL.items()]
    cases += [(name, make, [key]) for key, own in FOR_ONE.items() for name, make in own.items()]
    for name, make, readers in cases:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "bad"
            make(path) if make.__code__.co_argcount else path.write_bytes(make())
            yield from ((name, reader, *attempt(reader, folder)) for reader in readers)


if __name__ == "__main__":
    found = list(rows())
    print_table(("file", "read as", "seconds", "refused", "message"), *found)
    sys.exit(any(row[3] == "NO" for row in found))
