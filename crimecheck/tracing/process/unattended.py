"""Nobody sits at an audit, so no window may open and no prompt may wait."""

from __future__ import annotations

import builtins
import importlib.machinery
import importlib.util
import itertools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

# "Press Enter" is answered this often. Then input ends, which frees a loop that waits for a word.
MOST_ANSWERS = 1000

_HEADLESS = {
    "MPLBACKEND": "agg",
    "QT_QPA_PLATFORM": "offscreen",
    "SDL_VIDEODRIVER": "dummy",
    "PYVISTA_OFF_SCREEN": "true",
    "BOKEH_BROWSER": "none",
    "BROWSER": "true",
    "PYTHONBREAKPOINT": "0",
}


def run_unattended() -> None:
    """Silence prompts now, and each plotting library when it is imported."""
    os.environ.update(_HEADLESS)
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        os.environ.pop(name, None)
    asked = itertools.count()

    def press_enter(prompt: object = "") -> str:
        if next(asked) >= MOST_ANSWERS:
            raise EOFError("nobody answers input() during an audit")
        return ""

    builtins.input = press_enter
    after_import("matplotlib.pyplot", _draw_off_screen)
    after_import("plotly.io._renderers", _replacing(show=None))
    after_import("PIL.ImageShow", _replacing(show=True))
    after_import("webbrowser", _replacing(open=True))
    windows = dict.fromkeys(("imshow", "namedWindow", "destroyWindow", "destroyAllWindows"))
    after_import("cv2", _replacing(waitKey=-1, **windows))  # -1: no key was pressed


def _returning(answer: object) -> Callable[..., object]:
    return lambda *arguments, **keywords: answer


def _replacing(**answers: object) -> Callable[[ModuleType], None]:
    """A change to a module, after which these of its functions only return their answers."""
    return lambda module: vars(module).update(
        {name: _returning(answer) for name, answer in answers.items()}
    )


def _draw_off_screen(pyplot: Any) -> None:
    """Each way of choosing a back end ends in `switch_backend`. Agg can save every format."""
    switch_backend = pyplot.switch_backend
    pyplot.switch_backend = lambda newbackend: switch_backend("agg")
    # `pause`, `ginput` and `waitforbuttonpress` all wait in this loop.
    pyplot.FigureCanvasBase.start_event_loop = _returning(None)


def after_import(name: str, change: Callable[[Any], None]) -> None:
    """Call `change(module)` once that module is imported, without importing it."""
    if name in sys.modules:
        change(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportWatcher(name, change))


class _ImportWatcher:
    """A finder that lets the others find one module, and changes it after it has run."""

    def __init__(self, name: str, change: Callable[[Any], None]) -> None:
        self.name, self.change = name, change
        self.searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        # Loaders of this kind serve one module each, so changing one touches no other import.
        if spec is not None and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                self.change(sys.modules.get(name, module))

            vars(spec.loader)["exec_module"] = execute_and_change
        return spec
