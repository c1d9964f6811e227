"""Where the shared environment is kept. It has the Python packages of `sandbox.packages`, for every workspace."""

import hashlib
import json
import os
import sys
from pathlib import Path

from toolscore.manifest.schema.sandbox import SandboxSettings

VARIABLE = "TOOLSCORE_PACKAGES_DIR"


def packages_folder(settings: SandboxSettings) -> Path:
    """The name changes with anything that goes into the environment, so an outdated one is never used."""
    recipe = json.dumps([sorted(settings.packages), settings.python, settings.image, sys.implementation.cache_tag])
    return _root() / hashlib.sha256(recipe.encode()).hexdigest()[:12]


def subfolder(*, shares_host_system: bool) -> str:
    """The host and an image may differ in their Python and their C library, so each has its own copy."""
    return "host" if shares_host_system else "image"


def _root() -> Path:
    if chosen := os.environ.get(VARIABLE):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("toolscore", appauthor=False) / "packages"
