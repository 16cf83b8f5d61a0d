"""The files that a user asked for."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from stepwatch.errors import BadArgumentError


class Owner(NamedTuple):
    """Whose record it is."""

    pid: int
    rank: str | None
    backend: str
    gpu: int


def write_whole(path: Path, data: bytes | Iterable[bytes]) -> None:
    """A reader sees the old file or the new one, and never a part."""

    def write(target: Path) -> None:
        with target.open("wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)

    if path.exists() and not path.is_file():
        write(path)  # a pipe or a device cannot be replaced
        return
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".stepwatch-{os.getpid()}.tmp")
    try:
        write(draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _tags(owners: Sequence[Owner]) -> list[str]:
    """Rank (else process id) and GPU, and more only where that would not tell two apart."""

    def tag(owner: Owner, detail: int) -> str:
        rank = owner.rank and "rank" + re.sub(r"\W", "_", owner.rank)
        process = f"{rank}.pid{owner.pid}" if rank and detail > 1 else rank or f"pid{owner.pid}"
        return f"{process}{f'.{owner.backend}' * (detail > 0)}.gpu{owner.gpu}"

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


def as_json(document: dict[str, Any]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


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
        if self.path.is_dir():
            return "it is a folder"
        if self.is_stream():
            return None
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            return f"its folder cannot be made ({error.strerror})"
        return None if os.access(self.path.parent, os.W_OK) else "its folder is read-only"

    def is_stream(self) -> bool:
        """A pipe or a device gets the last record only, since nothing there can be rewritten."""
        return self.path.exists() and not self.path.is_file()

    def refuse_to_replace(self, inputs: Iterable[Path]) -> None:
        for each in inputs:
            if self.path.is_file() and os.path.exists(each) and self.path.samefile(each):
                raise BadArgumentError(f"writing {self.path} would replace the input {each}")

    def write_one(self, data: bytes | Iterable[bytes]) -> None:
        with writing(self.path):
            write_whole(self.path, data)

    def write(
        self, records: Sequence[tuple[Owner, bytes | Iterable[bytes]]], one_of_many: bool = False
    ) -> None:
        paths = [self.path] * len(records)
        if (len(records) > 1 or one_of_many) and not self.is_stream():
            stem, suffix = self.path.stem, self.path.suffix
            tags = _tags([owner for owner, _ in records])
            paths = [self.path.with_name(f"{stem}.{tag}{suffix}") for tag in tags]
        for path, (_, record) in zip(paths, records, strict=True):
            write_whole(path, record)
        for outdated in self._written.difference(paths):
            outdated.unlink(missing_ok=True)
        self._written = set(paths)
