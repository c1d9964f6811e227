import sys

from toolscore import serve
from toolscore.common.workspace import Surroundings

from .tools import Shell

shell = Shell(Surroundings.find(*sys.argv[1:2]))
try:
    serve(shell)
finally:
    shell.close()
