"""Runs the `code` server over stdio."""

import contextlib
import sys

from toolscore import ToolError, serve
from toolscore.common.workspace import WorkspaceEnv

from .tools import Code

env = WorkspaceEnv.find(*sys.argv[1:2])
code = Code(env)
try:
    if env.is_given:
        with contextlib.suppress(ToolError):  # the first call meets it again, and says so
            code.start_early()
    serve(code)
finally:
    code.close()
