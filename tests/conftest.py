import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from stepwatch.collect.devices import registry
from stepwatch.errors import DeviceUnavailableError

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
if SWIFTSHADER.exists() and not Path("/dev/nvidiactl").exists():
    os.environ.setdefault("VK_ICD_FILENAMES", str(SWIFTSHADER))


ALONE = ("cuda", "cuda_sampler", "device_contract", "hip_and_metal", "loop_control", "loop_on_cuda")
ALONE += ("loop_on_devices", "own_launches", "recording", "run", "watch", "window")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """These run on the real clock, and a device here shares the host's cores."""
    for item in items:
        if item.path.stem.removeprefix("test_") in ALONE:
            item.add_marker("alone")


@pytest.fixture(autouse=True)
def no_active_environment(monkeypatch):
    """`run script.py` would take its Python."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)


def real_device(name):
    try:
        return registry.discover(name)[0]
    except DeviceUnavailableError as error:
        if os.environ.get("CI") and name != "cuda":
            pytest.fail(f"CI must have a device for {name}: {error}")
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def opencl():
    return real_device("opencl")


@pytest.fixture(scope="session")
def webgpu():
    return real_device("webgpu")


@pytest.fixture(scope="session")
def cuda():
    return real_device("cuda")


@pytest.fixture(scope="session")
def cpu():
    return real_device("cpu")


@pytest.fixture(scope="session")
def fake_cuda(tmp_path_factory):
    """The environment in which a process finds the fake driver and the real sampler."""
    folder, sources = tmp_path_factory.mktemp("fake_cuda"), Path(__file__).with_name("fake_cuda")
    library = ("-shared", "-fPIC", "-Wl,-Bsymbolic")
    for source, output, flags in (
        ("driver.c", "libcuda.so.1", (*library, "-Wl,-soname,libcuda.so.1")),
        ("runtime.c", "libfakeruntime.so", library),
        ("runtime.c", "program", ()),
    ):
        command = ["cc", "-O1", "-pthread", *flags, sources / source, "-ldl", "-o", folder / output]
        subprocess.run(command, check=True)
    return {
        "LD_LIBRARY_PATH": str(folder),
        "PATH": f"{folder}:{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(sources), os.environ.get("PYTHONPATH")])),
        "STEPWATCH_CUPTI": str(folder / "libcuda.so.1"),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """The environment in which a process finds Metal, and hip-python finds a runtime."""
    folder, sources = tmp_path_factory.mktemp("stand_ins"), Path(__file__).with_name("stand_ins")
    flags = ("-std=c++17", "-shared", "-fPIC", "-pthread", "-ldl")
    library = folder / "libamdhip64.so"
    subprocess.run(["g++", sources / "hip_runtime.cpp", *flags, "-o", library], check=True)
    (folder / "libhiprtc.so").symlink_to(library)
    return {
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(sources), os.environ.get("PYTHONPATH")])),
    }


@pytest.fixture(scope="module")
def browser():
    from browser import chromium

    with chromium() as found:
        yield found
