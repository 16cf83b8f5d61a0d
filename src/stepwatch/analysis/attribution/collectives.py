"""Time in which the host may be waiting for other ranks, as it does under gloo or MPI."""

from __future__ import annotations

import re

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, activity_of, are_in
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.traces.communication import ON_THE_HOST, collectives_on_the_host
from stepwatch.recording.busy import busy_time
from stepwatch.recording.host_log import ASLEEP
from stepwatch.recording.stacks import Stack
from stepwatch.recording.timeline import Mask


def reduces_in_backward(evidence: Evidence) -> bool:
    files = {frame.package_path for frame in evidence.stacks.frames.values()}
    return any(re.search("torch/(nn/parallel/distributed|distributed/fsdp)", f) for f in files)


def may_wait_for_ranks(evidence: Evidence, stack: Stack) -> bool:
    is_labelled = any(ON_THE_HOST.search(frame.function) for frame in stack)
    return is_labelled or (
        activity_of(stack) is Activity.BACKWARD and reduces_in_backward(evidence)
    )


def are_in_collectives(evidence: Evidence) -> Mask:
    """Of a measured run's samples."""
    samples = evidence.samples
    waits = are_in(evidence.stacks, samples.stack, Activity.COLLECTIVE)
    if reduces_in_backward(evidence):
        in_backward = are_in(evidence.stacks, samples.stack, Activity.BACKWARD)
        waits |= in_backward & (samples.flags & ASLEEP > 0)
    return waits


def time_in_collectives(evidence: Evidence) -> float:
    """Per step. On CUDA it holds backward's launching too, which is alike in every rank."""
    samples = evidence.samples
    if evidence.is_exact and (trace := evidence.trace):
        return busy_time(*collectives_on_the_host(trace)) * evidence.ns_per_weight
    return float(np.sum(samples.weight[are_in_collectives(evidence)])) * evidence.ns_per_weight
