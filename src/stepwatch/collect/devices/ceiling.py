"""The most that one submission may hold, and the one function that fills one.

An M4 Pro drops a submission of about 2,000 passes without an error, whatever time they take.
"""

from __future__ import annotations

from stepwatch.collect.devices.protocol import Device, Replayer, StepFunction, Submission

MOST_STEPS = 64
MOST_PASSES = 512
_LONGEST_FILL_NS = 50_000_000  # so that controls are heard while slow steps are encoded
TOO_MANY_PASSES = (
    f"a submission held more than {MOST_PASSES} passes, and some devices drop one of about 2,000 "
    "without an error: put fewer in each"
)
_JUMPED = (
    "a step used the queue directly (write_buffer, say), which took effect ahead of earlier steps "
    "in the same submission: from then on, each step was submitted by itself"
)


class Filler:
    """Records steps into submissions. `steps` counts those whose call has returned."""

    def __init__(self, device: Device, step: StepFunction, replayer: Replayer | None = None):
        self._step, self._replayer, self._counts_passes = step, replayer, device.counts_passes
        self._now, self._until = device.host_clock, 0
        self.steps = 0
        self.most_steps = MOST_STEPS
        self.warnings: list[str] = []
        self._step_passes = 0  # the most that one step has had

    def interrupt(self) -> None:
        """Ends the submission being filled after its current step. Any thread may call it."""
        self._until = 0

    def fill(self, submission: Submission, wanted: int) -> None:
        """Records at least one step, and as many more as fit."""
        step, native, steps = self._step, submission.native, min(wanted, self.most_steps)
        now, done = self._now, 0
        self._until = now() + _LONGEST_FILL_NS
        if self._replayer:
            try:
                self._replayer.run(native, steps)
            finally:
                self.steps = self._replayer.steps_run
        elif self._counts_passes:
            self._fill_by_passes(submission, steps)
        else:
            try:
                for _ in range(steps):
                    step(native)
                    done += 1
                    if now() > self._until:
                        break
            finally:
                self.steps += done

    def _fill_by_passes(self, submission: Submission, steps: int) -> None:
        for earlier_steps in range(steps):
            before = submission.passes
            self._step(submission.native)
            self.steps += 1
            self._step_passes = max(self._step_passes, submission.passes - before)
            if submission.jumped and earlier_steps:
                self.most_steps = 1
                self.warnings.append(_JUMPED)
            is_full = submission.passes + self._step_passes > MOST_PASSES
            if is_full or submission.jumped or self._now() > self._until:
                return


def submit(device: Device, step: StepFunction, steps: int) -> None:
    """Submits steps back to back, with no pacing and no timestamps."""
    filler = Filler(device, step)
    while filler.steps < steps:
        submission = device.open(timed=False)
        try:
            filler.fill(submission, steps - filler.steps)
        except BaseException:
            device.abandon(submission)
            raise
        device.commit(submission)
