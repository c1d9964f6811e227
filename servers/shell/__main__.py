"""Runs the `shell` server over stdio."""

import sys

from toolscore import serve
from toolscore.common.workspace import WorkspaceEnv

from .tools import Shell

shell = Shell(WorkspaceEnv.find(*sys.argv[1:2]))
try:
    serve(shell)
finally:
    shell.close()
