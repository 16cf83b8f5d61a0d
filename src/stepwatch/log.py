"""The debug log: the logger `stepwatch`, which STEPWATCH_LOG=1 sends to standard error."""

from __future__ import annotations

import logging
import os

_logger = logging.getLogger("stepwatch")
debug = _logger.debug

if os.environ.get("STEPWATCH_LOG", "0") not in ("", "0"):
    _handler = logging.StreamHandler()
    _handler.setFormatter(
        logging.Formatter("stepwatch[%(process)d] %(relativeCreated)d ms: %(message)s")
    )
    _logger.addHandler(_handler)
    _logger.setLevel(logging.DEBUG)
    _logger.propagate = False
