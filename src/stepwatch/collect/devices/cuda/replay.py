"""Warms a step up, captures it, checks the captures and replays them. No step runs twice."""

from __future__ import annotations

from typing import Any

from stepwatch.collect.devices.cuda import driver
from stepwatch.collect.devices.cuda.capture import Captured, CaptureError, Capturer, Graph, chain
from stepwatch.collect.devices.cuda.graph_nodes import Node, difference, nodes_of
from stepwatch.collect.devices.cuda.source import SOURCE
from stepwatch.collect.devices.cuda.streams import stream_handle, torch_in_use
from stepwatch.collect.devices.protocol import Replayer, StepFunction

_WARM_PERIODS = _CAPTURED_PERIODS = 3
_MOST_NODES = 256  # a longer graph is no faster, and takes long to build


class GraphReplayer(Replayer):
    """Each step is captured by itself and run at once, so a failure concerns only that step."""

    def __init__(self, step: StepFunction, period: int, checked: bool) -> None:
        self._step, self._period, self._checked = step, period, checked
        self.steps_run, self.replaying = 0, False
        self.refusal: str | None = None
        self._capturer: Capturer | None = None
        self._captured: list[Captured] = []
        self._nodes: list[list[Node]] = []
        self._chains: dict[tuple[int, int], Graph] = {}  # by first step in the period, and periods
        self._can_chain = True
        self._longest_chain = 1

    def run(self, native: Any, steps: int) -> None:
        end = self.steps_run + steps
        while left := end - self.steps_run:
            if self.replaying and left >= self._period:
                self._replay(stream_handle(native), left // self._period)
                continue
            if self.replaying or self.refusal:
                self._step(native)
            elif self.steps_run < _WARM_PERIODS * self._period:
                self._warm_up(native)
            else:
                self._capture(native)
            self.steps_run += 1

    def _warm_up(self, native: Any) -> None:
        syncs, drawn = SOURCE.calls_seen()[0], _random_numbers_drawn()
        self._step(native)
        if self.steps_run < self._period:
            return  # the first period compiles and allocates
        if SOURCE.calls_seen()[0] > syncs:
            self.refusal = "the step synchronises, by a wait or a blocking copy"
        if _random_numbers_drawn() != drawn:
            self._can_chain = False  # only PyTorch's own replay draws new ones

    def _capture(self, native: Any) -> None:
        self._capturer = self._capturer or Capturer(native)
        try:
            captured = self._capturer.capture(self._step, stream_handle(native))
        except CaptureError as error:
            self.refusal = (
                f"step {self.steps_run + 1} could not be captured ({error}). It was called again, "
                "so what it had done on the host by then was done twice"
            )
            self._step(native)
            return
        captured.replay(stream_handle(native))
        self._captured.append(captured)
        self._nodes.append(nodes_of(captured.graph.handle) if captured.graph else [])
        if not captured.graph:
            self.refusal = "the step allocates from the stream, so its captures cannot be compared"
        elif self._capturer.launches > sum(node.is_kernel for node in self._nodes[-1]):
            self.refusal = "the step launches into a stream other than the one that it is given"
        elif len(self._captured) == _CAPTURED_PERIODS * self._period:
            self._judge()

    def _judge(self) -> None:
        period, nodes = self._period, self._nodes
        if not any(nodes):
            self.refusal = "the step launches nothing into the stream that it is given"
            return
        unreadable = [node.name for each in nodes for node in each if not node.is_readable]
        if self._checked and unreadable:
            self.refusal = (
                f"what {unreadable[0]} is given cannot be read (kernels need a driver for CUDA "
                "12.4 or later), so a changing argument would go unnoticed. If nothing changes, "
                "pass graph='unchecked'"
            )
            return
        for i in range(period if self._checked else 0):
            if found := difference(*nodes[i::period]):
                self.refusal = (
                    f"two periods launch different work: {found}. If the step swaps buffers, "
                    "pass period=2. Keep changing values on the device. If nothing does change, "
                    "pass graph='unchecked'"
                )
                return
        self._longest_chain = max(1, _MOST_NODES // max(1, sum(map(len, nodes[-period:]))))
        self.replaying = True

    def _replay(self, stream: int, periods: int) -> None:
        """Whole periods leave the host's state as it is, wherever in the period they begin."""
        first = self.steps_run % self._period
        last_period = self._captured[-self._period :]
        in_order = last_period[first:] + last_period[:first]
        if not self._can_chain:
            for captured in in_order:
                captured.replay(stream)
            self.steps_run += self._period
            return
        periods = 1 << (min(periods, self._longest_chain).bit_length() - 1)
        try:
            if (first, periods) not in self._chains:
                graphs = [each.graph for each in in_order if each.graph]
                self._chains[first, periods] = chain(graphs * periods)
        except driver.CudaError:
            self._can_chain = False  # some kinds of node cannot be nested
            return
        self._chains[first, periods].launch(stream)
        self.steps_run += periods * self._period

    def close(self) -> None:
        self._chains.clear()
        self._captured.clear()
        if self._capturer:
            self._capturer.close()


def _random_numbers_drawn() -> list[int]:
    torch = torch_in_use()
    return [each.get_offset() for each in torch.cuda.default_generators] if torch else []
