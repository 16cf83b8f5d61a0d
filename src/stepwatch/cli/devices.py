"""`stepwatch devices`."""

from __future__ import annotations


def devices() -> None:
    """List the devices here, the clock of each, and why any is missing."""
    from stepwatch.devices.survey import survey
    from stepwatch.outputs.terminal import text

    for found in survey():
        detail = f"clock: {found.detail}" if found.name else found.detail
        print(text(f"{found.backend:7} {found.name or 'missing'}"))
        print(text(f"{'':7}   {detail}"))
