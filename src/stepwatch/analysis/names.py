"""Kernel names that people can read."""

from __future__ import annotations

import ctypes
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import takewhile
from operator import eq

_LONGEST, _LEFT_WHOLE = 72, 88
_LONG_WORD = re.compile(rf"\S{{{_LEFT_WHOLE + 1},}}")
_NAMESPACE = re.compile(r"(?:\(anonymous namespace\)|\b\w+)::")
# Each pair of references can double a demangled name, so a few hundred bytes can fill all memory.
_REFERENCE, _MOST_REFERENCES = re.compile(r"[ST][0-9A-Z]{0,3}_"), 32
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_SAYS_NOTHING = re.compile(
    r"void|bool|char|short|int|long|unsigned|signed|const|true|false|lambda|operator|auto|array"
    r"|Array|TensorIterator\w*|\w*OffsetCalculator|\w+WithoutCast|gpu_kernel\w*|_\w*"
)


@cache
def _demangler() -> Callable[[bytes], bytes | None]:
    """The C++ runtime's own. Without one, names stay as they are."""
    for name in ("libstdc++.so.6", "libc++abi.so.1", "libc++abi.dylib"):
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        function, free = library["__cxa_demangle"], ctypes.CDLL(None).free
        function.restype = ctypes.c_void_p
        break
    else:
        return lambda mangled: None

    def demangle(mangled: bytes) -> bytes | None:
        address = function(mangled, None, None, ctypes.byref(ctypes.c_int()))
        text = ctypes.string_at(address) if address else None
        free(ctypes.c_void_p(address))
        return text

    return demangle


@lru_cache(maxsize=4096)
def demangled(name: str, from_a_file: bool = False) -> str:
    if from_a_file and len(_REFERENCE.findall(name)) > _MOST_REFERENCES:
        return name
    text = _demangler()(name.encode()) if name.startswith("_Z") else None
    return text.decode(errors="replace") if text else name


def _without_parameters(signature: str) -> str:
    depth = 0
    for at in range(len(signature) - 1, 0, -1):
        depth += (signature[at] == ")") - (signature[at] == "(")
        if not depth:
            return signature[:at] if signature[at] == "(" else signature
    return signature


def _without_return_type(declaration: str) -> str:
    depth = 0
    for at in range(len(declaration) - 1, 0, -1):
        depth += (declaration[at] in ">)") - (declaration[at] in "<(")
        if not depth and declaration[at] == " ":
            return declaration[at + 1 :]
    return declaration


@lru_cache(maxsize=4096)
def shortened(name: str, from_a_file: bool = False) -> str:
    """Drops the return type, namespaces and parameters. A long template keeps its telling words."""
    full = demangled(name, from_a_file)
    is_signature = name.endswith(")") and (name.startswith("void ") or "::" in name)
    if full == name and not (from_a_file and is_signature):
        return name
    short = _NAMESPACE.sub("", _without_return_type(_without_parameters(full)))
    base, bracket, arguments = short.partition("<")
    if len(short) <= _LONGEST or not bracket:
        return short
    words: list[str] = []
    for word in dict.fromkeys(_WORD.findall(arguments)):
        if not _SAYS_NOTHING.fullmatch(word) and (
            not words or len(base) + len(", ".join([*words, word])) < _LONGEST
        ):
            words.append(word)
    return f"{base}<{', '.join(words)}>" if words else base


def _tagged_where_alike(short: dict[str, str]) -> dict[str, str]:
    uses = Counter(short.values())
    return {
        name: text if uses[text] == 1 else f"{text} #{zlib.crc32(name.encode()) & 0xFFFF:04x}"
        for name, text in short.items()
    }


def readable(names: Iterable[str], from_a_file: bool = False) -> dict[str, str]:
    """Short names that tell these apart. Where two would be alike, each gets a stable tag."""
    return _tagged_where_alike({name: shortened(name, from_a_file) for name in names})


def abridged(text: str) -> str:
    """Without its middle, if it is long. A path keeps more of its end: the file and the line."""
    if len(text) <= _LEFT_WHOLE:
        return text
    head = 16 if "/" in text else 44
    return f"{text[:head]}…{text[head + 1 - _LONGEST :]}"


def brief(name: str) -> str:
    """A name that fits in a sentence. It is only for reading: several kernels may share it."""
    return abridged(shortened(name, from_a_file=True))


def with_words_abridged(sentence: str) -> str:
    return _LONG_WORD.sub(lambda word: abridged(word[0]), sentence)


def abridged_apart(texts: Iterable[str]) -> dict[str, str]:
    """Those that would be abridged alike keep the part where they begin to differ."""
    alike = defaultdict[str, list[str]](list)
    for text in sorted(set(texts)):
        alike[abridged(text)].append(text)
    found = {}
    for short, group in alike.items():
        for at, text in enumerate(group):
            neighbours = group[max(0, at - 1) : at] + group[at + 1 : at + 2]
            if not neighbours or text == short:
                found[text] = short
                continue
            differs = max(sum(takewhile(bool, map(eq, text, other))) for other in neighbours)
            found[text] = f"{text[:24]}…{text[max(0, differs - 12) : differs + 12]}…{text[-22:]}"
    return _tagged_where_alike(found)
