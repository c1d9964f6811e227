"""`python -m toolscore`, which is the same as the `toolscore` command."""

import sys

if not sys.flags.safe_path:
    del sys.path[0]  # the current folder, which agents may be about to get

from toolscore.cli.main import main

main()
