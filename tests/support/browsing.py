"""An agent that uses the `browser` server, and a site on loopback for it to visit."""

import json
import re

from tests.support import externals, shop, web
from tests.support.sandboxes import Agent


def ref(shown, label):
    return re.search(rf"{re.escape(label)}[^[\n]*\[(e\d+)]", shown)[1]


def launch(site, backend, also_allowed=(), env=None):
    externals.chromium()
    server = web.serve(site, dict(shop.PAGES))
    # An allowlist, so that nothing which Chromium does of its own accord leaves this machine.
    settings = {"network": "allowlist", "allowHosts": [server.place, *also_allowed]}
    return backend.launch(site, servers={"browser": {"builtin": "browser"}}, env=env, **settings), server


class Visitor(Agent):
    def __init__(self, gateway, server, workspace=None):
        super().__init__(gateway, workspace, patience=120)
        self.gateway, self.server = gateway, server

    def serve_widgets(self, files):
        """Serve files of the npm packages in `tests/environments/widgets`, each at the path that is its key."""
        for path, name in files.items():
            kind = "text/css" if path.endswith(".css") else "text/javascript"
            self.server.pages[path] = (
                200,
                {"content-type": kind},
                (externals.node_modules("widgets") / name).read_bytes(),
            )

    def open(self, html):
        self.server.pages[path := f"/{len(self.server.pages)}"] = f"<!doctype html><meta charset=utf-8>{html}"
        return self.text("browser_navigate", url=self.server.url + path).partition("\n")[2]

    def click(self, shown, label):
        return self.text("browser_click", ref=ref(shown, label))

    def value(self, script):
        """What a JavaScript expression gives, without the changes that are reported after it."""
        return json.loads(self.text("browser_evaluate", script=f"JSON.stringify({script})").partition("\n")[0])
