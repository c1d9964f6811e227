import sys

from toolscore import serve
from toolscore.common.workspace import Surroundings

from .tools import Browser

serve(Browser(Surroundings.find(*sys.argv[1:2])))
