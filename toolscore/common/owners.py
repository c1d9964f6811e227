"""An *owner* names one workspace of one agent, as "AGENT/WORKSPACE"."""


def agent_of(owner: str) -> str:
    return owner.rpartition("/")[0]
