"""Checkpoints, forks and the disk cap, against a model of each workspace's files."""

import io
import time
import zipfile

from benchmarks.faults.gateway import DISK_CAP_MB
from benchmarks.faults.work.base import Breach, Refused, Setting, Work, succeeded

PATHS = ("a.txt", "b.txt", "src/c.py", "src/deep/d.py", "ü ?.md", ".git/config")
KEPT = 4
CAP_SECONDS = 20


class Workspace:
    """What a workspace must hold. A path is `unsure` from when a change is asked for until it is acknowledged."""

    def __init__(self, work: Work, files: dict[str, str] | None = None) -> None:
        self.name, self.files, self.unsure = work.unique(), dict(files or {}), set()
        self._work = work

    def request(self, method: str, route: str = "", **options):
        return self._work.request(method, f"workspaces/{self.name}{route}", **options)

    def change(self) -> bool:
        """Write or delete one file. Returns False if the result has a note, such as that it cannot be undone."""
        work = self._work
        self.unsure.add(path := work.dice.choice(PATHS))
        if path in self.files and work.dice.random() < 0.3:
            result = work.call("files_delete", self.name, path=path)
            del self.files[path]
        else:
            content = f"{work.unique()}\n" * work.dice.choice((1, 100, 10_000))
            result = work.call("files_write", self.name, path=path, content=content)
            self.files[path] = content
        self.unsure.discard(path)
        return len(result["content"]) == 1

    def restore(self, files: dict[str, str], **arguments: str) -> None:
        self.unsure |= {path for path in PATHS if files.get(path) != self.files.get(path)}
        if failures := succeeded(self.request("POST", "/restore", json=arguments)).json().get("failures"):
            raise Refused(f"a restore failed for {failures}")
        self.files, self.unsure = dict(files), set()

    def check(self, when: str) -> None:
        answer, found = self.request("GET", "/export?format=zip"), {}
        if answer.status_code != 404:
            with zipfile.ZipFile(io.BytesIO(succeeded(answer).content)) as archive:
                found = {name: archive.read(name).decode() for name in archive.namelist() if not name.endswith("/")}
        wrong = {
            path: (self.files.get(path, "nothing")[:16], found.get(path, "nothing")[:16])
            for path in {*found, *self.files} - self.unsure
            if found.get(path) != self.files.get(path)
        }
        self.files, self.unsure = found, set()
        if wrong:
            raise Breach(f"{when}, these files had (expected, found): {wrong}")

    def delete(self) -> None:
        self.unsure |= set(self.files)
        if (answer := self.request("DELETE")).status_code != 404:
            succeeded(answer)
        self.files, self.unsure = {}, set()


class Checkpoints(Work):
    """An undo or a restore must give back exactly the files of the model, also from before a kill."""

    name = "checkpoints"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._workspace = Workspace(self)
        self._kept: dict[str, dict[str, str]] = {}

    def step(self) -> None:
        workspace = self._workspace
        workspace.change()
        self._keep()
        before = dict(workspace.files)
        if workspace.change():
            workspace.restore(before)
            workspace.check("after an undo")
            self.count("undos")
        self._restore(self.dice.choice(list(self._kept)))

    def verify(self) -> None:
        self._workspace.check("after a fault")
        if self._kept:
            self._restore(list(self._kept)[-1])

    def finish(self) -> None:
        for checkpoint in self._kept:
            self._restore(checkpoint)
        self._workspace.delete()
        self._workspace, self._kept = Workspace(self), {}

    def _keep(self) -> None:
        workspace = self._workspace
        self._kept[succeeded(workspace.request("POST", "/checkpoints", json={})).json()["id"]] = dict(workspace.files)
        self.count("kept")
        if len(self._kept) > KEPT:
            del self._kept[oldest := next(iter(self._kept))]
            succeeded(workspace.request("DELETE", f"/checkpoints/{oldest}"))

    def _restore(self, checkpoint: str) -> None:
        self._workspace.restore(self._kept[checkpoint], checkpoint=checkpoint)
        self._workspace.check(f"after a restore of {checkpoint}")
        self.count("restores")


class Forks(Work):
    """A fork starts with its source's files, and neither sees what the other does afterwards."""

    name = "forks"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._workspaces = [Workspace(self)]
        self._unacknowledged: Workspace | None = None

    def step(self) -> None:
        while len(self._workspaces) > 1:  # either side may be the next source
            self._workspaces[index := self.dice.randrange(len(self._workspaces))].delete()
            del self._workspaces[index]
        (source,) = self._workspaces
        source.change()
        fork = self._unacknowledged = Workspace(self, source.files)
        notes = succeeded(source.request("POST", "/fork", json={"name": fork.name})).json()["notes"]
        fork.unsure = set(PATHS if notes else ())  # it said that it lacks files
        self._workspaces.append(fork)
        self._unacknowledged = None
        for each in (source, fork):
            each.change()
        for each in (source, fork):
            each.check("after a change on both sides of a fork")
        self.count("made")

    def verify(self) -> None:
        if fork := self._unacknowledged:  # It is whole, or else it does not exist.
            if fork.request("GET").status_code != 404:
                self._workspaces.append(fork)
            self._unacknowledged = None
        for each in self._workspaces:
            each.check("after a fault")

    def finish(self) -> None:
        for each in self._workspaces:
            each.delete()
        self._workspaces = [Workspace(self)]


class DiskCap(Work):
    """A workspace fills its cap. It must be refused more, keep its files, and work again once it has made room."""

    name = "disk cap"
    pause = 1.0

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._workspace = Workspace(self)

    def step(self) -> None:
        workspace = self._workspace
        workspace.change()
        fill = f"mkdir -p junk; for n in 1 2 3; do head -c {DISK_CAP_MB // 2}M /dev/zero > junk/$n; done"
        self.request("POST", f"tools/shell_run?workspace={workspace.name}", json={"command": fill})
        self._upload_until(507)
        self.verify()
        self.count("filled and emptied")

    def verify(self) -> None:
        self._delete_junk()
        self._upload_until(200, 201, 204)
        self._delete_junk()
        self._workspace.check("after the cap was reached")

    def finish(self) -> None:
        self._workspace.delete()
        self._workspace = Workspace(self)

    def _delete_junk(self) -> None:
        if (answer := self._workspace.request("DELETE", "/files/junk")).status_code != 404:
            succeeded(answer)

    def _upload_until(self, *statuses: int) -> None:
        """The gateway measures a workspace now and then, so it may take a moment to notice."""
        for _ in range(CAP_SECONDS * 5):
            answer = self._workspace.request("PUT", "/files/junk/upload", content=bytes(100_000))
            if answer.status_code in statuses:
                return
            if (not answer.is_success and answer.status_code != 507) or self.was_disk_full():
                break
            time.sleep(0.2)
        raise Refused(f"an upload got {answer.status_code} {answer.text}, and not {statuses}")
