"""What a framework calls a step. The agent imports this, so it needs only the standard library."""

from __future__ import annotations

from enum import IntEnum

BEGINS_SEQUENCE = 1  # a mark's flag: this token came after the prefill


class Signal(IntEnum):
    """The most telling first."""

    OPTIMIZER_STEP = 0
    TOKEN = 1
    REQUEST = 2
    BATCH = 3


NOUNS = {
    Signal.OPTIMIZER_STEP: "an optimizer step",
    Signal.TOKEN: "a generated token",
    Signal.REQUEST: "a request",
    Signal.BATCH: "a loaded batch",
}
