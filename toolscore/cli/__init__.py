"""The `toolscore` command.

`main` runs one of the commands in `commands/`, and `gateways` gives that command its client. Modules that are slow to
import, such as the store and the runtime, are imported inside the functions that need them, so that `--help` and a
command that talks to a running gateway start quickly.
"""
