"""What every report can do beyond its text."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stepwatch.outputs.files import Destination

if TYPE_CHECKING:
    from stepwatch.outputs.page.model import Page
    from stepwatch.timeline.trace import Trace


class Shown(ABC):
    @abstractmethod
    def _page(self) -> Page: ...

    @abstractmethod
    def _trace(self) -> Trace:
        """Its timeline, in nanoseconds."""

    @abstractmethod
    def _trace_pieces(self) -> Iterator[bytes]: ...

    def to_html(self) -> str:
        """One page that needs no network."""
        from stepwatch.outputs.page.render import render_page

        return render_page(self._page())

    def write_html(self, path: str | os.PathLike[str]) -> None:
        Destination(path, "page").write_one(self.to_html().encode())

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """A Chrome trace, which Perfetto opens."""
        Destination(path, "trace").write_one(self._trace_pieces())

    def _repr_html_(self) -> str:
        from stepwatch.outputs.page.render import in_a_notebook

        return in_a_notebook(self.to_html())
