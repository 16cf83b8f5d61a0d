"""Serves a running loop's figures to Prometheus."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from stepwatch.analysis.recent import metrics_of
from stepwatch.analysis.summary import Summary
from stepwatch.collect.saving import SaveTimer
from stepwatch.errors import BadArgumentError
from stepwatch.log import debug

if TYPE_CHECKING:
    from prometheus_client import Metric

_MOST_DEVICES, _MOST_KERNELS, _LONGEST_LABEL, _FRESH_SECONDS = 64, 10, 200, 1
_LABELS = ["rank", "gpu"]
_GAUGES = {
    "step_seconds": "The mean time of the steps in the last ten seconds.",
    "step_median_seconds": "Their median.",
    "step_max_seconds": "The slowest of them.",
    "gpu_busy_ratio": "The share of the run for which the GPU was busy.",
    "gpu_wait_ratio": "The share of the run for which the host waited for the GPU.",
    "overhead_ratio": "The share of the run that measuring cost.",
    "host_memory_bytes": "The process's memory on the host, without mapped files.",
    "host_memory_peak_bytes": "The most that it has been.",
    "gpu_memory_bytes": "The process's memory on the GPU.",
    "gpu_memory_peak_bytes": "The most that it has been.",
    "gpu_allocated_bytes": "The part of it that PyTorch's tensors have.",
    "gpu_clock_hertz": "The SMs' clock.",
    "gpu_power_watts": "The power that the GPU draws.",
}


def address_of(given: object) -> tuple[str, int]:
    host, _, port = str(given).rpartition(":")
    if isinstance(given, bool) or not (port.isdecimal() and 0 < int(port[:6]) < 1 << 16):
        raise BadArgumentError(f"metrics takes PORT or HOST:PORT, from 1 to 65535, not {given!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


def _families(summaries: Sequence[Summary]) -> list[Metric]:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    steps = CounterMetricFamily("stepwatch_steps", "Steps that have ended.", labels=_LABELS)
    gauges = {
        key: GaugeMetricFamily(f"stepwatch_{key}", text, labels=_LABELS)
        for key, text in _GAUGES.items()
    }
    kernels = GaugeMetricFamily(
        "stepwatch_kernel_time_ratio",
        "The share of the GPU's time that each of its ten largest kernels has.",
        labels=[*_LABELS, "kernel"],
    )
    # Of processes with no rank, the longest run stands for them all.
    by_labels = {
        (str(each.rank or 0), str(each.device.number or 0)): each
        for each in sorted(summaries, key=lambda each: each.wall_ns)
    }
    for labels, summary in sorted(by_labels.items())[:_MOST_DEVICES]:
        figures, table = metrics_of(summary), summary.table
        steps.add_metric(labels, figures["steps"])
        for key in gauges.keys() & figures.keys():
            gauges[key].add_metric(labels, figures[key])
        shares: dict[str, float] = {}
        for row in table.kernels[:_MOST_KERNELS] if table.total_ns else ():
            name = row.label[:_LONGEST_LABEL].encode(errors="replace").decode()
            shares[name] = shares.get(name, 0) + row.total_ns / table.total_ns
        for name, share in shares.items():
            kernels.add_metric([*labels, name], share)
    return [steps, *gauges.values(), kernels]


class MetricsServer:
    """However often it is asked, making the figures takes at most `share` of the time."""

    def __init__(self, address: object, share: float) -> None:
        from prometheus_client import CollectorRegistry, start_http_server

        host, port = address_of(address)
        self.source: Callable[[], Sequence[Summary]] = list
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._latest: list[Metric] = []
        self._timer = SaveTimer(share, 0, _FRESH_SECONDS)
        registry = CollectorRegistry(auto_describe=False)
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            why = getattr(error, "strerror", None) or error
            raise BadArgumentError(f"metrics cannot be served at {host}:{port}: {why}") from None
        # A scraper that hangs up would have a traceback printed among the program's output.
        self._server.handle_error = lambda *_: None  # type: ignore[method-assign]
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._server.socket.close)

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            if self._timer.is_due():
                with self._timer.saving():
                    try:
                        self._latest = _families(self.source())
                    except Exception:
                        debug("the metrics are not up to date", exc_info=True)
            return iter(self._latest)

    def close(self) -> None:
        if self._pid == os.getpid():
            self._server.shutdown()
            self._server.server_close()
