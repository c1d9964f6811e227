"""Runs the `files` server over stdio."""

import sys

from toolscore import serve
from toolscore.common.workspace import WorkspaceEnv

from .tools import Files

serve(Files(WorkspaceEnv.find(*sys.argv[1:2])))
