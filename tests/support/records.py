"""Tools that fail on request, and reading back what a gateway has recorded."""

import json

from tests.support.site import ADMIN_TOKEN, KEY

LAB = '''
    import itertools, os, time
    from pathlib import Path
    from toolscore import Context, ToolError, tool

    counter, turns = itertools.count(1), itertools.count()

    def misbehave(ctx):
        switch = Path(ctx.options["switch"])
        with switch.with_suffix(".calls").open("a") as calls:
            calls.write("x")
        mode = switch.read_text() if switch.exists() else ""
        if mode == "crash once":
            switch.unlink()
        if mode.startswith("crash"):
            os._exit(9)
        if mode == "hang":
            time.sleep(3)
        if mode == "fail" or (mode == "half" and next(turns) % 2):
            raise ToolError(f"The back end refused request {next(counter)}.")

    @tool(read_only=True)
    def forecast(ctx: Context, city: str) -> str:
        """Get the weather forecast for a city."""
        misbehave(ctx)
        if city == "Atlantis":
            raise ToolError("There is no such city.", callers_fault=True)
        if city == "Poison":
            raise RuntimeError("cannot parse")
        return f"{city}: {ctx.options.get('sky', 'sunny')}"

    @tool
    def pay(ctx: Context, amount: int) -> str:
        """Transfer money to an account."""
        misbehave(ctx)
        return f"paid {amount}"

    @tool
    def ticket() -> int:
        """Draw the next number."""
        return next(counter)
'''


class Lab:
    """A server of LAB's tools."""

    def __init__(self, site, name, sky="sunny", **settings):
        self._switch = site.folder.parent / f"{name}.switch"
        if not (site.folder / "lab.py").exists():
            site.write("lab.py", LAB)
        self.entry = {"python": "lab.py", "options": {"switch": str(self._switch), "sky": sky}, **settings}

    def make(self, mode):
        self._switch.write_text(mode)

    @property
    def calls(self):
        path = self._switch.with_suffix(".calls")
        return len(path.read_text()) if path.exists() else 0


def admin(gateway, route, **query):
    answer = gateway.http.get(f"/api/v1/admin/{route}", params=query, headers=bearer(ADMIN_TOKEN))
    assert answer.is_success, answer.text
    return answer.json()


def bearer(key=KEY):
    return {"authorization": f"Bearer {key}"}


def score_of(gateway, tool, **query):
    return next(each for each in admin(gateway, "scores", **query) if each["name"] == tool)


def lines_of(text):
    return [json.loads(line) for line in text.split("\n") if line]


def found(registry, query, **more):
    return [each["name"] for each in registry.call("search", query=query, **more)["structuredContent"]["tools"]]
