"""One instruction's rate here, against the vendor's timings of a 910B1.

ascend_tables.csv has figures from csrc/prof_data/resource910b.cpp in Ascend/mskpp (Mulan PSL v2).
A move's are converted from GiB/s at 1.8 GHz. A vector table's rate is read as bytes a cycle, since
it is the same for types of two and four bytes.
"""

import csv

from common import HERE, print_table

from stepwatch.sim.machine import load_machine
from stepwatch.sim.tile.costs import cost_of
from stepwatch.sim.tile.program import Access, Form

MACHINE = load_machine("ascend910b")


def rate(row):
    size, route, op = int(row["bytes"]), (row["source"], row["target"]), row["instruction"]
    name, pipe = next((n, p) for n, p in MACHINE.pipes.items() if route in p.routes)
    reads, writes = ((Access(space, 0, size),) for space in route)
    op = "TMOV" if op == "move" else op
    cost = cost_of(Form("", op, name, dtype=row["dtype"], reads=reads, writes=writes), MACHINE)
    return size / (cost.startup + cost.work + pipe.latency_cycles * (route[0] == "GM"))


if __name__ == "__main__":
    with (HERE / "ascend_tables.csv").open() as file:
        rows = [(row, rate(row), float(row["bytes_per_cycle"])) for row in csv.DictReader(file)]
    print_table(
        ("table", "bytes", "vendor, bytes a cycle", "ours", "ratio"),
        *(
            (r["table"], r["bytes"], f"{v:.0f}", f"{ours:.0f}", f"{ours / v:.2f}")
            for r, ours, v in rows
        ),
    )
