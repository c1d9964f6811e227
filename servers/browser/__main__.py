"""Runs the `browser` server over stdio."""

import sys

from toolscore import serve
from toolscore.common.workspace import WorkspaceEnv

from .tools import Browser

serve(Browser(WorkspaceEnv.find(*sys.argv[1:2])))
