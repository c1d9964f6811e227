"""`toolscore remove`."""

from toolscore.cli.manifest_files import edit_file, manifest_to_edit
from toolscore.cli.options import Manifests, ServerName, warn_if_remote
from toolscore.cli.output import say
from toolscore.common.errors import UsageError


def remove(name: ServerName, manifests: Manifests = None) -> None:
    """Remove a server from the manifest."""
    from toolscore.manifest.editor import remove_server
    from toolscore.upstream.kinds import SERVER_SCHEMA

    warn_if_remote()
    path = manifest_to_edit(manifests)
    if not path.exists():
        raise UsageError(f"There is no manifest {path}. Name one with -c.")
    with edit_file(path) as file:
        remove_server(file, SERVER_SCHEMA, name)
        file.save()
    say(f'Removed "{name}" from {path}.')
