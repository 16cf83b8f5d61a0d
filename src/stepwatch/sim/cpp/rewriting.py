"""Reads and rewrites preprocessed source, so that an ordinary compiler takes it. No line moves."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_NOT_CODE = re.compile(
    r"""^\#.*|R"(\w*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'""", re.M
)
_LINE_MARKER = re.compile(r'^# \d+ "(.*)"([ \d]*)$', re.M)
_MARKERS = re.compile(r"\b(__gm__|__global__|__aicore__)\b")
_OPENS, _CLOSES = "(<[{", ")>]}"
_CALLEE = re.compile(r"(?:(?:\w+\s*)?::\s*)*\w+\s*$")
_BODY = re.compile(r"\s*(?:const\b\s*|noexcept\b\s*)*\{")
_KEYWORDS = ("if", "for", "while", "switch", "constexpr", "catch")
_LAUNCH = re.compile(
    r"(?P<function>[\w:\s]+(?:<[^;()]*?>\s*)??),\s*(?P<template><.*?>|\(.*?\))?\s*(?P<comma>,)\s*\(",
    re.S,
)
_REGISTRY = re.compile(r"::testing::UnitTest::GetInstance\(\) *->parameterized_test_registry\(\)")
_OURS = "::stepwatch::detail::"
_FORWARDS = "[](auto &...stepwatch_arguments) { ", "(stepwatch_arguments...); }"
_LONGEST_HEAD = 2_000
PACKAGE = Path(__file__).parent


class Parameter(NamedTuple):
    name: str
    is_pointer: bool
    default: str


class Definition(NamedTuple):
    name: str
    template: list[Parameter]
    parameters: list[Parameter]
    launches: bool  # it is the host's, and has a <<<...>>>


def _masked(text: str) -> str:
    """With strings and directives blanked, at the same length."""
    return _NOT_CODE.sub(lambda found: " " * len(found[0]), text)


def users_pieces(text: str) -> list[tuple[Path, str]]:
    """Each stretch with its file, without what came from our headers and the system's."""
    _, *parts = _LINE_MARKER.split(text)
    pieces = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
    systems = {file for file, flags, _ in pieces if flags.startswith(" 1 3")}
    named = ((_unescaped(file), code) for file, _, code in pieces if file not in systems)
    return [(Path(file), code) for file, code in named if not is_a_librarys(file)]


def _unescaped(literal: str) -> str:
    return os.fsdecode(os.fsencode(literal).decode("unicode_escape").encode("latin-1"))


def is_a_librarys(file: str) -> bool:
    return file.startswith((str(PACKAGE), "/usr/include", "/usr/lib", "/usr/bin", "/dev/", "<"))


def _matching(code: str, at: int, pair: str) -> int:
    """The other end of the bracket at `at`, forwards or backwards. -1 if there is none."""
    depth, step = 0, 1 if code[at] == pair[0] else -1
    for index in range(at, len(code) if step > 0 else -1, step):
        depth += (code[index] == pair[0]) - (code[index] == pair[1])
        if not depth:
            return index
    return -1


def _parameters(listed: str) -> list[Parameter]:
    parts, depth = [""], 0
    for letter in listed.replace("<<", "\0"):
        depth += (letter in _OPENS) - (letter in _CLOSES)
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    found = []
    for number, part in enumerate(p for p in parts if p.strip() not in ("", "void")):
        declared, _, default = part.replace("\0", "<<").partition("=")
        named = re.search(r"[\w>*&]\s*(?<!\w)(?<!::)([A-Za-z_]\w*)\s*(\[.*\]\s*)?$", declared, re.S)
        is_pointer = bool(re.search(r"[*[]|__gm__", declared))
        found.append(Parameter(named[1] if named else f"arg{number}", is_pointer, default.strip()))
    return found


def _head(code: str, at: int) -> str:
    """What stands before a function's name."""
    return re.split(r"[;{}]", code[max(0, at - _LONGEST_HEAD) : at])[-1]


def definitions(text: str, name: str = r"\w+") -> Iterator[Definition]:
    """The functions with that name or, with none, the kernels' entries."""
    code = _masked("".join(piece for _, piece in users_pieces(text)))
    pattern = rf"\b({name})\s*\(" if name.isidentifier() else r"__global__[^;{}()]*?\b(\w+)\s*\("
    for found in re.finditer(pattern, code):
        end = _matching(code, found.end() - 1, "()")
        if not (body := _BODY.match(code, end + 1)):
            continue
        head = _head(code, found.start(1))
        template = re.search(r"\btemplate\s*<", head)
        listed = (
            head[template.end() : _matching(head, template.end() - 1, "<>")] if template else ""
        )
        inside = code[body.end() : _matching(code, body.end() - 1, "{}")]
        yield Definition(
            found[1],
            _parameters(listed),
            _parameters(code[found.end() : end]),
            "<<<" in inside and not re.search("__global__|__aicore__", head),
        )


def _null_checks(code: str) -> Iterator[tuple[int, int, str]]:
    """Each function's null __gm__ parameters can be given tensors of their own."""
    done = 0
    for marker in re.finditer(r"\b__gm__\b", code):
        statement = marker.start() - len(_head(code, marker.start()))
        depth, start = 0, marker.start()
        while start > max(statement, done) and depth >= 0:
            start -= 1
            depth += (code[start] == ")") - (code[start] == "(")
        if depth >= 0 or not (body := _BODY.match(code, (end := _matching(code, start, "()")) + 1)):
            continue
        head, done = _head(code, start), end
        function = re.search(r"(\w+)\s*$", head)
        if not function or function[1] in _KEYWORDS or "constexpr" in head:
            continue
        listed = code[start + 1 : end]
        names = [
            p.name
            for p in _parameters(listed)
            if p.is_pointer and re.search(rf"\b{p.name}\b", listed)
        ]
        calls = (f'{_OURS}name_if_null({n}, "{n} of {function[1]}");' for n in names)
        yield body.end(), body.end(), "".join(calls)


def forwarding_to(function: str) -> str:
    return function.join(_FORWARDS)


def _launches(text: str, code: str) -> Iterator[tuple[int, int, str]]:
    """`kernel<<<grid>>>` becomes a launcher, and the arguments after it stay as they are."""
    for found in re.finditer(r"(?<!operator)<<<([^;]*?)>>>(?=\s*\()", code):
        end = len(code[: found.start()].rstrip())
        end = _matching(code, end - 1, "<>") if code[end - 1] == ">" else end
        if callee := _CALLEE.search(code, max(0, end - _LONGEST_HEAD), max(0, end)):
            start, name = callee.start(), callee[0].split("::")[-1].strip()
            call = forwarding_to(text[start : found.start()])
            grid = text[found.start(1) : found.end(1)]
            yield (
                start,
                found.end(),
                (f'{_OURS}launcher<0>("{name}", {call}, {_OURS}Grid({grid}))'),
            )


def _macro_launches(code: str) -> Iterator[tuple[int, int, str]]:
    """LAUNCH_KERNEL's. Template arguments may be `<1, 2>`, `(<1, 2>)`, `(1, 2)` or nothing."""
    for found in re.finditer(r"__launch__\s*<\s*(\d+)\s*>\s*\(", code):
        end = _matching(code, found.end() - 1, "()")
        if not (parts := _LAUNCH.match(code, found.end(), end + 1)):
            continue  # the compiler then complains, at its line
        name, grid_end = "".join(parts["function"].split()), _matching(code, parts.end() - 1, "()")
        yield found.start(), found.end(), f'{_OURS}launcher<{found[1]}>("{name}", {_FORWARDS[0]}'
        yield parts.end("function"), parts.end("function") + 1, ""
        if (given := parts["template"] or "").startswith("("):
            brackets = "  " if given.strip("( ")[:1] in "<)" else "<>"
            yield parts.start("template"), parts.start("template") + 1, brackets[0]
            yield parts.end("template") - 1, parts.end("template"), brackets[1]
        yield *parts.span("comma"), f"{_FORWARDS[1]}, {_OURS}Grid"
        comma = code.find(",", grid_end, end)
        yield (end, end, ")(") if comma < 0 else (comma, comma + 1, ")(")


def with_tests_apart(text: str) -> str:
    """gtest aborts if a suite of TEST_Ps is registered twice, so the second build has its own."""
    return _REGISTRY.sub("(*new ::testing::internal::ParameterizedTestSuiteRegistry)", text)


def rewritten(text: str) -> str:
    code, pieces, at = _masked(text), [], 0
    for start, end, new in sorted(
        [*_null_checks(code), *_launches(text, code), *_macro_launches(code)]
    ):
        pieces += [text[at:start], new]
        at = end
    return _MARKERS.sub("", "".join([*pieces, text[at:]]))
