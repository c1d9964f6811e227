import sys

from toolscore import serve
from toolscore.common.workspace import Surroundings

from .tools import Memory

serve(Memory(Surroundings.find(*sys.argv[1:2])))
