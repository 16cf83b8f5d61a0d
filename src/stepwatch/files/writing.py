"""The files that a user asked for."""

from __future__ import annotations

import gzip
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch.errors import BadArgumentError

_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)$|/proc/\w+/fd/\d+$")
_LONGEST_RANK = 40
FilePath = str | os.PathLike[str]


class Owner(NamedTuple):
    """Whose record it is."""

    pid: int
    rank: str | None
    backend: str
    gpu: int | None  # None for a file that holds all of them


def _is_stream(path: Path) -> bool:
    """/dev/stdout may lead to a file, which holds the program's own output."""
    return bool(_DESCRIPTOR.match(str(path))) or (path.exists() and not path.is_file())


def is_named_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def is_rewritten_whole(path: Path) -> bool:
    """Whether nothing can be added to what `write_whole` wrote there."""
    return is_named_compressed(path) or _is_stream(path)


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    draft = folder / f".stepwatch-{os.urandom(6).hex()}.tmp"
    try:
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


def write_whole(path: Path, data: bytes | Iterable[bytes]) -> None:
    """A reader sees the old file or the new one, and never a part."""
    pieces = [data] if isinstance(data, bytes) else data
    if _is_stream(path):
        with path.open("ab") as file:
            file.writelines(pieces)
        return
    is_compressed, path = is_named_compressed(path), Path(os.path.realpath(path))
    with _draft_in(path.parent) as draft:
        with draft.open("xb") as file:
            with suppress(OSError):
                shutil.copymode(path, draft)
            with gzip.GzipFile("", "wb", 6, file, 0) if is_compressed else file as output:
                output.writelines(pieces)
        draft.replace(path)


def _tags(owners: Sequence[Owner]) -> list[str]:
    """Rank (else process id) and GPU, and more only where that would not tell two apart."""

    def tag(owner: Owner, detail: int) -> str:
        rank = owner.rank and "rank" + re.sub(r"\W", "_", owner.rank[:_LONGEST_RANK])
        process = f"{rank}.pid{owner.pid}" if rank and detail > 1 else rank or f"pid{owner.pid}"
        backend, gpu = f".{owner.backend}" if detail else "", f".gpu{owner.gpu}"
        return process + backend + ("" if owner.gpu is None else gpu)

    for detail in range(3):
        tags = [tag(owner, detail) for owner in owners]
        if len(set(tags)) == len(tags):
            return tags
    seen: Counter[str] = Counter()  # one process that became another through exec
    return [f"{each}.{seen.update([each]) or seen[each]}" for each in tags]


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadArgumentError(f"{os.fspath(path)} cannot be written: {error.strerror}") from error


def _try_writing_in(folder: Path) -> None:
    """Only writing shows a full disk, a quota or a read-only mount."""
    folder.mkdir(parents=True, exist_ok=True)
    with _draft_in(folder) as draft:
        draft.write_bytes(b"\0")


def check_folder(folder: str | os.PathLike[str]) -> None:
    with writing(folder):
        _try_writing_in(Path(folder))


def as_json(document: dict[str, Any]) -> bytes:
    """Half of a surrogate pair, as in a name made from a file's, becomes a JSON escape."""
    text = json.dumps(document, indent=2, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")


class Destination:
    """The file that the user named or, when there are several owners, one beside it for each.

    It is checked when it is made, so that a bad path is known before a long run.
    """

    def __init__(self, path: str | os.PathLike[str], what: str = "perf record") -> None:
        if not isinstance(path, str | os.PathLike):
            raise BadArgumentError(f"the {what} needs a path, not {path!r}")
        self.path = Path(path).absolute()  # the program may change its folder
        self._written: set[Path] = set()
        if problem := self._problem():
            raise BadArgumentError(f"cannot write the {what} to {path}: {problem}")

    def _problem(self) -> str | None:
        try:
            if self.path.is_dir():
                return "it is a folder"
            if self.path.exists() and not os.access(self.path, os.W_OK):
                return "it is read-only"
            if not self.is_stream():
                _try_writing_in(Path(os.path.realpath(self.path)).parent)
        except (OSError, ValueError) as error:
            return f"its folder cannot be made or written ({getattr(error, 'strerror', error)})"
        return None

    def is_stream(self) -> bool:
        """A pipe or a device gets the last record only, since nothing there can be rewritten."""
        return _is_stream(self.path)

    def refuse_to_replace(self, inputs: Iterable[Path]) -> None:
        for each in inputs:
            if self.path.is_file() and os.path.exists(each) and self.path.samefile(each):
                raise BadArgumentError(f"writing {self.path} would replace the input {each}")

    def write_one(self, data: bytes | Iterable[bytes]) -> None:
        with writing(self.path):
            write_whole(self.path, data)

    def paths(self, owners: Sequence[Owner], one_of_many: bool = False) -> list[Path]:
        """Each one's file. Those that were given out before, and no longer are, are removed."""
        paths = [self.path] * len(owners)
        if (len(owners) > 1 or one_of_many) and not self.is_stream():
            suffix = "".join(self.path.suffixes[-2 if is_named_compressed(self.path) else -1 :])
            stem = self.path.name.removesuffix(suffix)
            paths = [self.path.with_name(f"{stem}.{tag}{suffix}") for tag in _tags(owners)]
        for outdated in self._written.difference(paths):
            outdated.unlink(missing_ok=True)
        self._written = set(paths)
        return paths

    def write(
        self, records: Sequence[tuple[Owner, bytes | Iterable[bytes]]], one_of_many: bool = False
    ) -> None:
        paths = self.paths([owner for owner, _ in records], one_of_many)
        for path, (_, record) in zip(paths, records, strict=True):
            write_whole(path, record)


def destinations(
    paths: Mapping[str, FilePath | None], inputs: Iterable[Path] = ()
) -> list[Destination | None]:
    """Checks the paths of outputs, each under its name, before the work begins."""
    found = [None if path is None else Destination(path, what) for what, path in paths.items()]
    named, inputs = [each for each in found if each and not each.is_stream()], list(inputs)
    if len({each.path.resolve() for each in named}) < len(named):
        raise BadArgumentError("two outputs cannot go to one file")
    for each in named:
        each.refuse_to_replace(inputs)
    return found
