"""The measurement of a loop that nobody marked, with its steps from the best source there is."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, are_in
from stepwatch.analysis.steps.framework import framework_measurement
from stepwatch.analysis.steps.unmarked import find_measurement
from stepwatch.collect.host.decode import HostDecoder
from stepwatch.host import processor_name
from stepwatch.recording.history import History
from stepwatch.recording.host_log import HostLog
from stepwatch.recording.measurement import DeviceId, Measurement
from stepwatch.recording.timeline import Column

Host = tuple[HostDecoder, HostLog]


def with_stacks(measurement: Measurement, host: Host | None) -> Measurement:
    if not host:
        return measurement
    decoder, log = host
    samples = measurement.host.samples if measurement.host else log.samples()
    return replace(
        measurement, host=decoder.profile(samples, measurement), host_notes=decoder.notes
    )


def by_framework(history: History | None, host: Host | None) -> Measurement | None:
    if not (host and (marks := host[1].marks())) or (history and not history.ticks):
        return None
    profile, cpu = host[0].profile(host[1].samples()), DeviceId("cpu", None, processor_name())
    return framework_measurement(marks, profile, history, cpu)


def _compiling(host: Host | None) -> Column:
    """The times of the samples that were in a compiler."""
    if not host:
        return np.zeros(0, np.int64)
    profile = host[0].profile(host[1].samples())
    return profile.samples.time[are_in(profile.stacks, profile.samples.stack, Activity.COMPILATION)]


def unmarked_measurement(history: History, host: Host | None) -> Measurement | None:
    """None if nothing was launched."""
    if not (history.totals.observed.busy or any(t.launches.any() for t in history.ticks[-1:])):
        return None
    return by_framework(history, host) or find_measurement(history, _compiling(host))
