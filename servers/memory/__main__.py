"""Runs the `memory` server over stdio."""

import sys

from toolscore import serve
from toolscore.common.workspace import WorkspaceEnv

from .tools import Memory

serve(Memory(WorkspaceEnv.find(*sys.argv[1:2])))
