"""Another process multiplies matrices on the same GPU, and is not measured."""

import os
import subprocess
import sys

from trainer import train

RIVAL = """
import cupy
a = cupy.random.rand(8192, 8192, dtype="f").astype("e")
print((a @ a)[0, 0].get(), flush=True)
while True: (a @ a)[0, 0].get()
"""
OURS = ("STEPWATCH_SPOOL", "CUDA_INJECTION64_PATH")


def loop(steps, fixed):
    environment = {name: value for name, value in os.environ.items() if name not in OURS}
    command = [sys.executable, "-c", RIVAL]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as rival:
        rival.stdout.readline()
        try:
            for _ in steps():
                train()
        finally:
            rival.kill()


STEPS = 160  # planted: finding device, anywhere
