"""Python imports this at start-up under `stepwatch run`. It must parse on any Python 3."""

import os
import sys


def _import_agent(package: str) -> None:
    import importlib.util

    # The program may live in an environment that has no stepwatch.
    spec = importlib.util.spec_from_file_location("stepwatch", os.path.join(package, "__init__.py"))
    if spec and spec.loader and not importlib.util.find_spec("stepwatch"):
        module = sys.modules["stepwatch"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    importlib.import_module("stepwatch.collect.run.agent").start()


def _first_folder() -> "list[str]":
    """What Python will put at the front of the path, once start-up is over."""
    if sys.flags.safe_path:
        return []
    script = os.path.realpath(sys.argv[0]) if sys.argv[:1] not in ([], [""], ["-c"], ["-m"]) else ""
    return [script if os.path.isdir(script) else os.path.dirname(script) or os.getcwd()]


def _start_agent(package: str) -> None:
    """The agent gets the standard library's modules, and the program its own of the same names."""
    path, loaded = sys.path[:], set(sys.modules)
    given = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    own = [each for each in path if each in given and each != os.path.dirname(os.__file__)]
    sys.path[:] = [each for each in path if each not in own] + own
    from importlib.machinery import PathFinder

    try:
        _import_agent(package)
    finally:
        sys.path[:] = path
        added, folders = set(sys.modules) - loaded, _first_folder() + own
        for top in {name.partition(".")[0] for name in added} - loaded - {"stepwatch"}:
            spec, ours = PathFinder.find_spec(top, folders), sys.modules.get(top)
            origin = getattr(getattr(ours, "__spec__", None), "origin", None)
            if spec and spec.origin and origin not in ("built-in", "frozen", spec.origin):
                for name in added:
                    if name.partition(".")[0] == top:
                        del sys.modules[name]


def _tell_run(reason: str) -> None:
    path = os.path.join(os.environ["STEPWATCH_SPOOL"], ".agent-" + str(os.getpid()))
    try:
        with open(path.replace(".agent-", ".draft-"), "w") as draft:
            draft.write("OpenCL and WebGPU work is not seen " + reason)
        os.replace(draft.name, path)
    except OSError:
        pass


def _boot() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if "STEPWATCH_SPOOL" in os.environ and sys.version_info[:2] >= (3, 11):
        try:
            _start_agent(os.path.normpath(os.path.join(here, "..", "..", "..")))
        except Exception as error:
            _tell_run("where our agent could not start: " + repr(error))
    elif "STEPWATCH_SPOOL" in os.environ:
        _tell_run("before Python 3.11, and this is " + sys.version.split()[0])
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this file hides
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    _boot()
