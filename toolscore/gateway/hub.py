"""What all callers' views of the gateway share."""

from dataclasses import dataclass, field

from toolscore.gateway.call import Handler
from toolscore.gateway.path import build_call_path
from toolscore.gateway.resources import Resources
from toolscore.gateway.runs import Runs
from toolscore.manifest.settings import server_prefix
from toolscore.registry.catalog import Catalog
from toolscore.sandbox.workspaces import Workspaces
from toolscore.upstream.fleet import Fleet


@dataclass
class Hub:
    fleet: Fleet
    catalog: Catalog
    workspaces: Workspaces
    call_path: Handler = field(default_factory=build_call_path)
    rejected_edit: list[str] = field(default_factory=list)  # why the manifest on disk is not the one serving
    runs: Runs = field(default_factory=Runs)
    resources: Resources = field(default_factory=Resources)

    def server_named(self, spelling: str) -> str | None:
        if spelling in self.fleet.servers:
            return spelling
        return next((name for name in self.fleet.servers if server_prefix(name) == spelling), None)
