"""An agent with the `workspace` built-in, and an independent view of its files."""

import json

from tests.support.sandboxes import Agent

WORKSPACE = {"workspace": {"builtin": "workspace"}}

# Everything that a restore must bring back, as JSON. It runs in the sandbox, and leaves the modes as it found them.
_LISTING = r"""
import hashlib, json, os, stat
found, inodes, modes = {}, {}, []
folders = ["/workspace"]
found["."] = [os.stat(folders[0]).st_mode]
for folder in folders:
    modes.append((folder, os.stat(folder).st_mode))
    os.chmod(folder, 0o700)
    for name in sorted(os.listdir(folder)):
        path = folder + "/" + name
        status = os.lstat(path)
        if path == "/workspace/.toolscore":
            continue
        found[path] = [status.st_mode]
        if stat.S_ISDIR(status.st_mode):
            folders.append(path)
        elif stat.S_ISLNK(status.st_mode):
            found[path].append(os.readlink(path))
        elif stat.S_ISREG(status.st_mode):
            os.chmod(path, 0o600)
            with open(path, "rb") as file:
                found[path] += [hashlib.md5(file.read()).hexdigest()[:8], inodes.setdefault(status.st_ino, path)]
            os.chmod(path, status.st_mode)
for folder, mode in reversed(modes):
    os.chmod(folder, mode)
print(json.dumps(found))
"""


class UndoingAgent(Agent):
    def listing(self):
        return json.loads(self.sh("python3 -I -S -", stdin=_LISTING))

    def post(self, route, status=200, **body):
        answer = self.rest("POST", route, json.dumps(body))
        assert answer.status_code == status, answer.text
        return answer.json()

    def checkpoints(self):
        answer = self.rest("GET", "/checkpoints")
        assert answer.status_code == 200, answer.text
        return answer.json()

    def latest(self):
        return next(each["id"] for each in self.checkpoints() if each["cause"] != "kept")

    def restore(self, **arguments):
        return self.text("workspace_restore", **arguments)

    def notes(self, tool, **arguments):
        """What the gateway added to the result."""
        return "\n".join(each["text"] for each in self.call(tool, **arguments)["content"][1:])

    def names(self):
        return self.sh("ls -A").split()
