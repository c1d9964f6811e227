"""Imports what several built-ins use. A sandbox's fork server imports this, so that they share one copy in memory."""

import toolscore.common.files  # noqa: F401

from . import images, jobs, progress, workspace_python  # noqa: F401
