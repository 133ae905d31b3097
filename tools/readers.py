"""Finds the outside readers that scripts/install-tools has installed."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

ROOT = Path(os.environ.get("FDR_READERS") or Path.home() / ".cache" / "fdr-readers")
PACKAGES = ROOT / "python"


def require(path: Path) -> Path:
    """Gives `path`, or exits with the cure if it is missing."""
    if not path.exists():
        sys.exit(f"{path} is missing; run scripts/install-tools")
    return path


def load(module: str) -> ModuleType:
    """Imports an installed Python package."""
    sys.path.insert(0, str(require(PACKAGES / "stamp").parent))
    return importlib.import_module(module)
