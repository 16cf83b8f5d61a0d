"""The fake driver, for the scripts that tests run in a process of their own."""

import ctypes
import json
import time
from contextlib import contextmanager

driver = ctypes.CDLL("libcuda.so.1")
runtime = ctypes.CDLL("libfakeruntime.so")
start, launch, replay, finish = runtime.start, runtime.launch, runtime.replay, runtime.finish


class Kernel(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("ns", ctypes.c_int64))


def kernels(**durations):
    """A graph, which also serves as the handle of its first kernel."""
    return (Kernel * (len(durations) + 1))(*((name.encode(), ns) for name, ns in durations.items()))


@contextmanager
def nvtx(name):
    runtime.push(name.encode())
    yield
    runtime.pop()


def flag(name):
    return ctypes.c_int.in_dll(driver, f"fake_{name}")


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def say(**results):
    print(json.dumps(results))
