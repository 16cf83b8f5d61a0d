"""The `step_benchmark` fixture, whose results `stepwatch gate` reads."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import stepwatch

if TYPE_CHECKING:
    from stepwatch.files.writing import Destination

_RECORDS = "stepwatch_records"  # on a test's report, which xdist carries between processes
_MEASURED = pytest.StashKey[dict[str, dict[str, Any]]]()
_BATCH_SECONDS = 0.05


class StepBenchmark:
    def __init__(self, test: str, records: dict[str, dict[str, Any]]) -> None:
        self._test, self._records = test, records

    def __call__(
        self,
        step: Callable[[], object],
        *,
        device: object = None,
        seconds: float = 1,
        name: str | None = None,
    ) -> stepwatch.Report:
        """Calls `step` for about that long, after a warm-up, and waits for the device.

        `device` is as for `stepwatch.watch`. `name` tells several steps of one test apart.
        """
        series = self._test if name is None else f"{self._test}::{name}"
        if series in self._records:
            raise stepwatch.StepwatchError(f"{series} was measured already: give each step a name=")
        if not callable(step) or not seconds > 0:
            raise stepwatch.StepwatchError("step_benchmark needs a function, and seconds above 0")
        batch = 1
        with stepwatch.watch(device=device, kernels="off", quiet=True) as w:
            step()  # it may compile
            w.wait()
            while _seconds_of(step, batch, w) < min(_BATCH_SECONDS, seconds / 8) / 2:
                batch *= 2
        with stepwatch.watch(device=device, quiet=True) as w:
            spent = 0.0
            while spent < seconds:
                spent += _seconds_of(step, batch, w)
        self._records[series] = (report := w.report()).to_dict()
        return report


def _seconds_of(step: Callable[[], object], steps: int, w: stepwatch.Watch[None]) -> float:
    """Waiting after each batch keeps the queue, and so the test, from running on."""
    began = time.perf_counter()
    for _ in range(steps - 1):
        step()
        w.step()
    step()
    w.wait()
    w.step()
    return time.perf_counter() - began


@pytest.fixture
def step_benchmark(request: pytest.FixtureRequest) -> StepBenchmark:
    """Measures a step on its device. `--stepwatch-json` saves the results of tests that pass."""
    return StepBenchmark(request.node.nodeid, request.node.stash.setdefault(_MEASURED, {}))


class _Collector:
    def __init__(self, destination: Destination | None) -> None:
        self._destination = destination
        self._records: dict[str, dict[str, Any]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._records |= getattr(report, _RECORDS, {})

    def pytest_sessionfinish(self) -> None:
        if self._destination:
            from stepwatch.files.formats import FORMAT
            from stepwatch.files.writing import as_json

            records = dict(sorted(self._records.items()))
            self._destination.write_one(as_json({"format": FORMAT, "records": records}))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._records:
            terminalreporter.section("stepwatch")
        for series, record in sorted(self._records.items()):
            pace = f"{record['total_us_per_step']:,.1f} us per step"
            terminalreporter.line(f"{series}: {pace}, bound: {record['bound']}")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("stepwatch").addoption(
        "--stepwatch-json", metavar="FILE", type=Path, help="Where step_benchmark's results go."
    )


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        return
    destination = None
    if path := config.getoption("--stepwatch-json"):
        from stepwatch.files.writing import Destination

        try:
            destination = Destination(path, "results")
        except stepwatch.StepwatchError as error:
            raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(_Collector(destination))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Any:
    report = (yield).get_result()
    if report.when == "call" and report.passed and _MEASURED in item.stash:
        setattr(report, _RECORDS, item.stash[_MEASURED])
