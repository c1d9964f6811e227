"""How other programs can run this installation of ToolScore."""

import sys
from pathlib import Path

MODULE_COMMAND = (sys.executable, "-P", "-m", "toolscore")


def own_command() -> list[str]:
    """A command that works from any folder, whatever the PATH."""
    script = Path(sys.executable).with_name("toolscore.exe" if sys.platform == "win32" else "toolscore")
    return [str(script)] if script.exists() else list(MODULE_COMMAND)
