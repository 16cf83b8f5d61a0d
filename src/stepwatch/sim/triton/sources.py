"""A kernel's source."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from stepwatch.errors import KernelError


@lru_cache(maxsize=256)
def parsed(function: Callable[..., Any]) -> tuple[ast.FunctionDef, inspect.Signature]:
    """Its definition, with the file's line numbers."""
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError as error:
        raise KernelError(f"the source of {function.__name__} cannot be found") from error
    tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body[0]
    assert isinstance(tree, ast.FunctionDef)
    return tree, inspect.signature(function)
