"""Which libraries a run has imported, so that the laboratory can import them ahead of the next."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import Any

from crimecheck.tracing.record.importing import is_users


class LoadedLibraries:
    """Made before a run. Each `news()` tells what has been imported and set since the last."""

    def __init__(self) -> None:
        self._modules, self._environment = set(sys.modules), dict(os.environ)
        self._count = len(sys.modules)

    def news(self) -> dict[str, Any]:
        """The modules, with the path and the variables that their imports may depend on."""
        # A fork copies each page that it touches, so it lists the modules only if it must.
        loaded = list(sys.modules.items()) if len(sys.modules) != self._count else []
        new = {name: module for name, module in loaded if name not in self._modules}
        self._modules.update(new)
        self._count = len(sys.modules)
        files = {name: vars(m).get("__file__") for name, m in new.items() if type(m) is type(sys)}
        # The top of a package says whose it is. To ask of each module would take too long.
        own = {name for name, file in files.items() if "." not in name and file and is_users(file)}
        return {
            "modules": [
                name
                for name, file in files.items()
                if file and name.partition(".")[0] not in own | {"__main__"}
            ],
            "environment": {
                name: value
                for name, value in os.environ.items()
                if self._environment.get(name) != value and not _is_for_this_run(name, value)
            },
            "path": list(map(str, sys.path)),
        }


def _is_for_this_run(name: str, value: str) -> bool:
    return name.startswith("PYTEST_") or value.startswith(tempfile.gettempdir())
