"""What reports have in common: their text, their page and their timeline."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType

from stepwatch.files.writing import Destination
from stepwatch.report.terminal import as_text

if TYPE_CHECKING:
    from stepwatch.recording.trace import Trace
    from stepwatch.report.page.model import Page


class TextReport(ABC):
    @abstractmethod
    def __rich__(self) -> RenderableType: ...

    def __str__(self) -> str:
        return as_text(self.__rich__())


class PageReport(ABC):
    @abstractmethod
    def to_html(self) -> str:
        """One page that needs no network."""

    def write_html(self, path: str | os.PathLike[str]) -> None:
        Destination(path, "page").write_one(self.to_html().encode())

    def _repr_html_(self) -> str:
        from stepwatch.report.page.render import in_a_notebook

        return in_a_notebook(self.to_html())


class RunReport(PageReport):
    """A report of one run."""

    @abstractmethod
    def _page(self) -> Page: ...

    @abstractmethod
    def _trace(self) -> Trace:
        """Its timeline, in nanoseconds."""

    @abstractmethod
    def _trace_pieces(self) -> Iterator[bytes]: ...

    def to_html(self) -> str:
        from stepwatch.report.page.render import render_page

        return render_page(self._page())

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """A Chrome trace, which Perfetto opens."""
        Destination(path, "trace").write_one(self._trace_pieces())
