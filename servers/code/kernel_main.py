"""Run as a script by the workspace's Python, to be the kernel: `kernel_main.py SOCKET_DESCRIPTOR`."""

import gc
import sys
from importlib import import_module
from importlib.util import find_spec

if __name__ == "__main__":
    gc.disable()  # imports make little garbage
    import_module("kernel_process")
    del sys.path[0]  # this folder, whose other modules a cell must not find
    if find_spec("IPython") is None:
        sys.exit(import_module("kernel_process.channel").NO_IPYTHON)
    import_module("kernel_process.runner").main(int(sys.argv[1]))
