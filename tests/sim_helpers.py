import json
import tempfile
from pathlib import Path

from stepwatch import sim

STREAMS = Path(__file__).with_name("streams")


def write_stream(path, ops, name="test"):
    path.write_text(
        "".join(json.dumps(each) + "\n" for each in [{"format": 1, "name": name}, *ops])
    )
    return path


def simulate(ops, machine="ideal", **options):
    with tempfile.TemporaryDirectory() as folder:
        path = write_stream(Path(folder) / "s.jsonl", ops)
        return sim.launch(path, machine=machine, out=None, **options)


def ops_of(result):
    with tempfile.TemporaryDirectory() as folder:
        result.save_stream(path := Path(folder) / "s.jsonl")
        return list(map(json.loads, path.read_text().splitlines()[1:]))


def kinds(result):
    return {problem.kind for problem in result.problems}


def work(unit, pipe, cycles=10, **more):
    return {"unit": unit, "op": "WORK", "pipe": pipe, "cycles": cycles, **more}


def flag(op, unit, source, target, id=0):
    return {"unit": unit, "op": f"{op}_flag", "from": source, "to": target, "id": id}


def set_cross(unit, pipe, id=0):
    return {"unit": unit, "op": "set_cross", "pipe": pipe, "id": id}


def wait_cross(unit, id=0):
    return {"unit": unit, "op": "wait_cross", "id": id}
