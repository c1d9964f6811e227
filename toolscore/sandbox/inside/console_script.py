"""Run as a script, to start the program of an installed package: `python -P console_script.py PACKAGE ...`."""

import re
import runpy
import sys
from importlib.metadata import distribution


def main() -> None:
    package = re.split(r"[^\w.-]", sys.argv.pop(1))[0]
    module = re.sub(r"[-.]", "_", package.lower())
    scripts = {each.name: each for each in distribution(package).entry_points if each.group == "console_scripts"}
    # Prefer the script that is named after the package, and then the one that sounds most like an MCP server.
    ranked = sorted(
        scripts, key=lambda name: (name.replace("-", "_") != module, "mcp" not in name, "serve" not in name)
    )
    if ranked:
        sys.argv[0] = ranked[0]
        sys.exit(scripts[ranked[0]].load()())
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
