"""What the tables of both kinds of machine file are made of."""

from typing import Annotated

from msgspec import Meta, Struct

Amount = Annotated[float, Meta(ge=1e-3, le=1e9)]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A misspelt key is an error."""
