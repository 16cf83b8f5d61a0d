"""Run this under `stepwatch run`: it prints the true kernel time of the very process measured."""

import statistics

import torch
from loops import launch_bound, seconds_a_step

step = launch_bound()
seconds_a_step(step, range(20_000))
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    seconds_a_step(step, range(500))
events = profile.profiler.kineto_results.events()
times = [e.duration_ns() for e in events if e.device_type() == torch.autograd.DeviceType.CUDA]
print(f"true mean kernel time: {statistics.mean(times):.0f} ns")
