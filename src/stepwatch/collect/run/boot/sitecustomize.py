"""Python imports this at start-up under `stepwatch run`. It must parse on any Python 3."""

import importlib
import importlib.util
import os
import sys


def _start_agent(package: str) -> None:
    # The program may live in an environment that has no stepwatch.
    if importlib.util.find_spec("stepwatch") is None:
        origin = os.path.join(package, "__init__.py")
        spec = importlib.util.spec_from_file_location("stepwatch", origin)
        if spec and spec.loader:
            module = sys.modules["stepwatch"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
    importlib.import_module("stepwatch.collect.run.agent").start()


def _boot() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if sys.version_info[:2] >= (3, 11) and "STEPWATCH_SPOOL" in os.environ:
        try:
            _start_agent(os.path.normpath(os.path.join(here, "..", "..", "..")))
        except Exception as error:
            print("stepwatch: OpenCL and WebGPU are not measured here:", error, file=sys.stderr)
    this = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")  # the one that this file hides
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    _boot()
