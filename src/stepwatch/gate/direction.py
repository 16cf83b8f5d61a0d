"""Whether a series is better when it is higher, and how that is known."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from stepwatch.errors import BadArgumentError
from stepwatch.files.decoding import brief
from stepwatch.gate.series import Direction, Results
from stepwatch.gate.units import parsed

_WORDS = re.compile(r"[^\W_]+|[/=@]")
_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")
_SETTING = re.compile(r" \S+ = \S+| (?:at|@) \d.*?(?= (?:ns|us|ms) $| $)")  # fps=30, at 100 qps
_PER_TIME = r"per (?:ms|min|minute|hour)|(?:per|/|toks?|[kmgt]i?b) (?:s|secs?|second)(?! / \d)"
_RATE_UNIT = r"[kmgtp]?flops|[kmgt]ops|[kmgt]i?bps|[fqrt]ps|iops"
_TIME = r"times?|runtime|latency|duration|elapsed|ns|us|\u00b5s|ms|s|secs?|seconds"
_MEASURE = re.compile(rf"(?<= )(?:(?P<rate>{_PER_TIME}|{_RATE_UNIT})|(?:{_TIME})(?: / s)?)(?= )")
_TOPIC = re.compile(r" (?:throughput|goodput|bandwidth|speedup|mfu) ")
_NO_MEASURE = re.compile(r" (?:test|bench|bm|error|overhead|loss|drop) ")


def names_a_rate(name: str) -> bool:
    """The last word that is a measure decides, so `tflops_kernel_ms` is a time."""
    words = _WORDS.findall(_HUMP.sub(" ", name[-300:]).lower())
    text = _SETTING.sub("", f" {' '.join(words)} ")
    if measures := list(_MEASURE.finditer(text)):
        return bool(measures[-1]["rate"])
    return bool(_TOPIC.search(text)) and not _NO_MEASURE.search(text)  # test_bandwidth is timed


def _direction(name: str, unit: str) -> Direction:
    if (kind := parsed(unit).kind) != "other":
        return Direction(kind == "rate", "unit")
    if names_a_rate(unit):
        return Direction(True, "unit")
    return Direction(True, "name") if names_a_rate(name) else Direction()


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    """A whole name comes first, since a test's name may hold brackets."""
    if pattern in names:
        return [pattern]
    return [name for name in names if pattern in name or fnmatchcase(name, pattern)]


def _patterns(given: str | Sequence[str], flag: str) -> Sequence[str]:
    patterns = [given] if isinstance(given, str) else given
    if not (isinstance(patterns, Collection) and all(isinstance(p, str) and p for p in patterns)):
        raise BadArgumentError(f"{flag} takes names of series or patterns, not {brief(given)}")
    return patterns


def with_directions(
    results: Results, higher: str | Sequence[str], lower: str | Sequence[str]
) -> Results:
    """A flag counts most, then what the file declares, the unit and the name."""
    found = {name: _direction(name, results.unit_of(name)) for name in results.times}
    for name in found.keys() & results.directions.keys():
        if found[name].source != "unit" or found[name].higher != results.directions[name].higher:
            found[name] = results.directions[name]
    warnings = list(results.warnings)
    for flag, given in (("--higher-is-better", higher), ("--lower-is-better", lower)):
        for pattern in _patterns(given, flag):
            names = _matching(pattern, found)
            found |= dict.fromkeys(names, Direction(flag == "--higher-is-better", "flag"))
            warnings += [] if names else [f"{flag} {brief(pattern)} matches no series"]
    return replace(results, directions=found, warnings=warnings)
