"""The window's controls and live figures, drawn into a strip of pixels."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from stepwatch.pace.loop import Loop

WIDTH, HEIGHT = 720, 96
_MARGIN, _BUTTONS_TOP, _BUTTON_HEIGHT = 8, 8, 28
_BACKGROUND, _BUTTON, _TEXT, _WARNING = "#1b2030", "#36405c", "#e8ecf4", "#ffcf66"


class Button(NamedTuple):
    key: str
    width: int
    label: Callable[[], str]
    press: Callable[[], None]


class Panel:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._target_ms = loop, loop.target_ms
        self._font = ImageFont.load_default(14)
        self._buttons = [
            Button(
                " ", 110, lambda: f"space: {'pause' if self._is_playing() else 'play'}", self._play
            ),
            Button("s", 96, lambda: "S: one step", lambda: loop.step_once(wait=False)),
            Button(
                "b", 140, lambda: f"B: batch {'fixed' if loop.batch else 'adaptive'}", self._fix
            ),
            Button("-", 78, lambda: "- : halve", lambda: self._scale(0.5)),
            Button("+", 86, lambda: "+ : double", lambda: self._scale(2)),
            Button("p", 154, self._pacing_label, self._pace),
        ]

    def _is_playing(self) -> bool:
        return self._loop.status().state == "playing"

    def _play(self) -> None:
        if self._is_playing():
            self._loop.pause(wait=False)
        else:
            self._loop.play()

    def _fix(self) -> None:
        self._loop.batch = None if self._loop.batch else self._loop.status().batch

    def _scale(self, factor: float) -> None:
        self._loop.batch = max(1, int(self._loop.status().batch * factor))

    def _pace(self) -> None:
        self._loop.target_ms = None if self._loop.target_ms else self._target_ms

    def _pacing_label(self) -> str:
        return f"P: paced to {self._target_ms:g} ms" if self._loop.target_ms else "P: pacing off"

    def _boxes(self) -> list[tuple[Button, tuple[int, int, int, int]]]:
        boxes, left = [], _MARGIN
        for button in self._buttons:
            boxes.append(
                (button, (left, _BUTTONS_TOP, left + button.width, _BUTTONS_TOP + _BUTTON_HEIGHT))
            )
            left += button.width + _MARGIN
        return boxes

    def press_key(self, key: str) -> None:
        key = "+" if key == "=" else key.lower()
        for button in self._buttons:
            if button.key == key:
                button.press()

    def click(self, x: float, y: float) -> None:
        for button, (left, top, right, bottom) in self._boxes():
            if left <= x <= right and top <= y <= bottom:
                button.press()

    def pixels(self, figures: str, notes: str) -> bytes:
        image = Image.new("RGBA", (WIDTH, HEIGHT), _BACKGROUND)
        draw = ImageDraw.Draw(image)
        for button, box in self._boxes():
            draw.rounded_rectangle(box, 5, _BUTTON)
            middle = ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
            draw.text(middle, button.label(), _TEXT, self._font, anchor="mm")
        for line, top, colour in ((figures, 46, _TEXT), (notes, 70, _WARNING)):
            draw.text((_MARGIN, top), line.replace("µ", "u"), colour, self._font)  # it has no µ
        return image.tobytes()
