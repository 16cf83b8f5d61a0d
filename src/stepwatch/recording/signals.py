"""What a framework calls a step. The agent imports this, so it needs only the standard library."""

from __future__ import annotations

from enum import IntEnum

BEGINS_SEQUENCE = 1  # a mark's flag: this token came after the prefill
SEVERAL_TOKENS = 2  # another: this step made more than one


class Signal(IntEnum):
    """The most telling first."""

    OPTIMIZER_STEP = 0
    TOKEN = 1
    REQUEST = 2
    BATCH = 3
    DECODING_STEP = 4  # what tokens' marks are called when they stand for several


NOUNS = {
    Signal.OPTIMIZER_STEP: "an optimizer step",
    Signal.TOKEN: "a generated token",
    Signal.REQUEST: "a request",
    Signal.BATCH: "a loaded batch",
    Signal.DECODING_STEP: "a decoding step",
}
