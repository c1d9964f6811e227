"""Runs the `search` server over stdio."""

import sys

from toolscore import serve
from toolscore.common.workspace import WorkspaceEnv

from .tools import Search

serve(Search(WorkspaceEnv.find(*sys.argv[1:2])))
