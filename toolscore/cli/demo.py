"""`demo`."""

from toolscore.cli.options import run


def demo() -> None:
    """Watch a tool break, lose its rank and heal, and replay the run. It needs no network, key or sandbox."""
    from toolscore.cli.demo_show import show

    run(show())
