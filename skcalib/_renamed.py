"""Where things went: pickles name the private modules of the release that wrote them.

A module that is gone is answered by an empty one that looks each name up here.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Old module -> new module, or {old name: "new.module:Name"} if it was split or a name
# changed. All are relative to skcalib.
MOVED: dict[str, str | dict[str, str]] = {
    # interop, simulation, metrics, inference, tasks, benchmark
    #
    # diagnostics
    #
    # calibration
}


class _OldModules:
    """Finds and loads the modules of ``MOVED``; asked only after the usual finders."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name.startswith("skcalib.") and name.removeprefix("skcalib.") in MOVED:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        moved = MOVED[module.__name__.removeprefix("skcalib.")]

        def look_up(name: str) -> Any:
            target = f"{moved}:{name}" if isinstance(moved, str) else moved.get(name)
            if target is None or name.startswith("__"):
                raise AttributeError(f"{module.__name__} has no attribute {name!r}.")
            path, new_name = target.split(":")
            return getattr(importlib.import_module(f"skcalib.{path}"), new_name)

        module.__getattr__ = look_up  # type: ignore[method-assign]


sys.meta_path.append(_OldModules())
