"""NVML for the fake driver. A test's program says what it reads, in the file `FAKE_NVML`."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

NVML_CLOCK_SM = 1


def nvmlInit():
    Path(os.environ["FAKE_NVML"]).stat()


def nvmlDeviceGetHandleByUUID(uuid):
    assert uuid == "GPU-abababab-abab-abab-abab-abababababab"
    return uuid


def __getattr__(name):
    """What the file lacks is not supported."""

    def ask(*_):
        text = Path(os.environ["FAKE_NVML"]).read_text()
        return getattr(json.loads(text, object_hook=lambda d: SimpleNamespace(**d)), what)

    if (what := name.removeprefix("nvmlDeviceGet")) == name:
        raise AttributeError(name)
    return ask
