"""What a server is told about the workspace that it runs in."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

VARIABLE = "TOOLSCORE_WORKSPACE"
OWN_FOLDER = ".toolscore"  # in a workspace: output that was too long for a result


@dataclass(frozen=True)
class Surroundings:
    root: str
    home: str  # for installed packages and history
    mounts: list[str] = field(default_factory=list)
    python: str | None = None  # the user's own, for code to run on
    libraries: list[str] = field(default_factory=list)  # ToolScore's own site-packages
    memory_mb: int | None = None
    max_processes: int | None = None
    is_given: bool = True  # by a gateway

    def encode(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def find(cls, folder: str = ".") -> "Surroundings":
        """Outside a gateway, the workspace is `folder`."""
        if given := os.environ.pop(VARIABLE, None):
            return cls(**json.loads(given))
        import site

        root = Path(folder).expanduser().resolve()
        libraries = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
        return cls(str(root), str(root / OWN_FOLDER), libraries=libraries, is_given=False)

    @property
    def roots(self) -> list[Path]:
        return [Path(os.path.realpath(each)) for each in (self.root, *self.mounts)]
