import sys

from toolscore import serve
from toolscore.kit.workspace import Surroundings

from .tools import Memory

serve(Memory(Surroundings.find(*sys.argv[1:2])))
