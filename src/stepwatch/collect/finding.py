"""The measurement of a loop that nobody marked, with its steps from the best source there is."""

from __future__ import annotations

from dataclasses import replace

from stepwatch.analysis.steps.framework import framework_measurement
from stepwatch.analysis.steps.unmarked import find_measurement
from stepwatch.collect.host.decode import HostDecoder
from stepwatch.host import processor_name
from stepwatch.recording.history import History
from stepwatch.recording.host_log import HostLog
from stepwatch.recording.measurement import DeviceId, Measurement
from stepwatch.recording.vitals import Vitals, VitalsLog

Host = tuple[HostDecoder, HostLog]


def with_stacks(measurement: Measurement, host: Host | None) -> Measurement:
    if not host:
        return measurement
    decoder, log = host
    samples = measurement.host.samples if measurement.host else log.samples()
    windows = (each for work in measurement.work for each in work.kept())
    return replace(measurement, host=decoder.profile(samples, windows), host_notes=decoder.notes)


def with_vitals(measurement: Measurement, outside: VitalsLog, host: Host | None) -> Measurement:
    vitals = outside.vitals() | (host[1].vitals.vitals() if host else Vitals())
    return replace(
        measurement, vitals=vitals.on_clock(measurement.cuts) if measurement.cuts else vitals
    )


def by_framework(history: History | None, host: Host | None) -> Measurement | None:
    if not (host and (marks := host[1].marks())) or (history and not history.ticks):
        return None
    profile, cpu = host[0].profile(host[1].samples()), DeviceId("cpu", None, processor_name())
    return framework_measurement(marks, profile, history, cpu)


def unmarked_measurement(history: History, host: Host | None) -> Measurement | None:
    """None if nothing was launched."""
    if not (history.totals.observed.busy or any(t.launches.any() for t in history.ticks[-1:])):
        return None
    if found := by_framework(history, host):
        return found
    profile = host[0].profile(host[1].samples(), history.captures()) if host else None
    return find_measurement(history, profile)
