"""A C++ file as a KERNEL argument, and what `--set` means for the entry that it names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch.errors import BadArgumentError
from stepwatch.sim.cpp.rewriting import (
    Definition,
    Parameter,
    definitions,
    forwarding_to,
    users_pieces,
)
from stepwatch.words import first_few

_SPECIFIER = re.compile(r"(.*?\.(?:(?i:cpp|cc|cxx|cce|hpp)|C))(?::(.*))?", re.S)
_ENTRY = re.compile(r"((?:\w+::)*)([A-Za-z_]\w*)(<.*>)?")
_NULLS = (None, 0, "null", "nullptr", "NULL")


class CppKernel(NamedTuple):
    file: Path
    selector: str  # an entry, a filter for its tests, or nothing


class Entry(NamedTuple):
    scope: str  # its namespaces
    definition: Definition
    template_arguments: str  # if they were given with its name

    @property
    def names(self) -> list[str]:
        template = [] if self.template_arguments else self.definition.template
        return [each.name for each in (*template, *self.definition.parameters)]


def cpp_kernel(words: str) -> CppKernel | None:
    if not (found := _SPECIFIER.fullmatch(words)):
        return None
    if not Path(found[1]).is_file():
        raise BadArgumentError(f"there is no file {found[1]}")
    return CppKernel(Path(found[1]), found[2] or "")


def entry_in(text: str, kernel: CppKernel) -> Entry | None:
    """None for a file that is to run its own tests or `main`."""
    if named := _ENTRY.fullmatch(kernel.selector):
        if definition := next(definitions(text, named[2]), None):
            return Entry(named[1], definition, named[3] or "")
    elif "RUN_ALL_TESTS" in text or next(definitions(text, "main"), None):
        return None
    entries = {each.name: each for each in definitions(text)}
    if len(entries) == 1 and not kernel.selector:
        return Entry("", entries.popitem()[1], "")
    known = (
        f"its entries are {first_few(list(entries), 8)}" if entries else "it has no __global__ one"
    )
    if kernel.selector:
        raise BadArgumentError(f"{kernel.file} has no function {kernel.selector!r}: {known}")
    raise BadArgumentError(f"name a function too, as in {kernel.file}:my_kernel: {known}")


def literal(value: Any) -> str:
    return str(int(value)) if isinstance(value, bool) else str(value)


def _values_of(parameters: list[Parameter], values: Mapping[str, Any], entry: str) -> list[Any]:
    """A pointer needs none, and nor does the address for cross flags, which nothing here reads."""
    found = [values.get(p.name, p.default or (0 if "ffts" in p.name else None)) for p in parameters]
    missing = [
        p.name for p, v in zip(parameters, found, strict=True) if v is None and not p.is_pointer
    ]
    if missing:
        raise BadArgumentError(f"{entry} needs {' '.join(f'--set {name}=...' for name in missing)}")
    return found


def _template_arguments(definition: Definition, values: Mapping[str, Any]) -> str:
    """The last defaults are left to the compiler: they may use the arguments before them."""
    needed = list(definition.template)
    while needed and needed[-1].default and needed[-1].name not in values:
        needed.pop()
    return f"<{', '.join(map(literal, _values_of(needed, values, definition.name)))}>"


def launching_code(entry: Entry, values: Mapping[str, Any]) -> str:
    """It stands in for `main`. Arguments come on the command line, and so need no new build."""
    name, given = entry.definition.name, entry.template_arguments
    if entry.definition.template and not given:
        given = _template_arguments(entry.definition, values)
    function, ours, made = f"{entry.scope}{name}{given}", "stepwatch::detail::", []
    for n, parameter in enumerate(entry.definition.parameters):
        read = f'{ours}argument<{n}>(&{function}, "{parameter.name}", w[{n}] + 1)'
        made.append(f"*w[{n}] ? {read} : (decltype({read}))({parameter.default or 0})")
    call = forwarding_to(function)
    launcher = function if entry.definition.launches else f'{ours}launcher<0>("{name}", {call}, 1)'
    return (
        f"\nstatic void stepwatch_entry(char **w) {{ {launcher}({', '.join(made)}); }}\n"
        'extern "C" int __wrap_main(int, char **w) '
        f"{{ return {ours}run_entry(stepwatch_entry, w + 1); }}\n"
    )


def command_line(entry: Entry, values: Mapping[str, Any]) -> list[str]:
    """A word for each parameter: "=" and its value, or nothing for its default."""
    parameters = entry.definition.parameters

    def word(parameter: Parameter, value: Any) -> str:
        if parameter.name not in values and parameter.default:
            return ""
        if not parameter.is_pointer:
            return f"={literal(value)}"
        if isinstance(value, list | tuple):
            return f"=[{' '.join(map(literal, value))}"
        return "=" if parameter.name not in values else "=null" if value in _NULLS else f"={value}"

    return list(map(word, parameters, _values_of(parameters, values, entry.definition.name)))


def definitions_of(
    macros: Mapping[str, Any], text: str, kernel: CppKernel, entry: Entry | None
) -> str:
    """A misspelt name would quietly change nothing, and so would false under an #ifdef."""
    files = {file for file, _ in users_pieces(text)}
    sources = b" ".join(each.read_bytes() for each in files if each.is_file())
    code = re.sub(rb"//.*|/\*(?s:.*?)\*/", b"", sources)
    words = {each.decode() for each in re.findall(rb"\b[A-Za-z_]\w*", code)}
    tested = {
        each.decode() for each in re.findall(rb"\w+", b" ".join(re.findall(rb"(?m)^\s*#.*", code)))
    }
    known = entry.names if entry else []
    for name in macros:
        if name not in tested and not (name in words and name.isupper()):
            close = get_close_matches(name, [*known, *(w for w in tested if w.isupper())], 1)
            hint = (
                f"did you mean {close[0]}?" if close else f"it takes {', '.join(known) or 'none'}"
            )
            raise BadArgumentError(f"{kernel.file} has no parameter or macro {name}: {hint}")
    switches = {
        each.decode() for each in re.findall(rb"(?:#\s*ifdef|#\s*if\s+defined)\W+(\w+)", code)
    }
    return "".join(
        f"#define {name} {literal(value)}\n"
        for name, value in macros.items()
        if not (value is False and name in switches)
    )
