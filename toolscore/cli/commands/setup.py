"""`toolscore setup`."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from toolscore.cli.event_loop import run
from toolscore.cli.manifest_files import load_manifest
from toolscore.cli.options import Manifests, SandboxChoice, Yes, sources_of, warn_if_remote
from toolscore.cli.output import say
from toolscore.cli.prompts import confirm
from toolscore.common import shell_words
from toolscore.common.errors import Failure
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.manifest.loader import Manifest
    from toolscore.sandbox.spec import SandboxSpec

# The commands by which each package manager installs. The packages are added to the last one.
_PACKAGE_MANAGERS = {
    "apt-get": [["update", "-qq"], ["install", "-y", "-qq", "--no-install-recommends"]],
    "dnf": [["install", "-y"]],
    "zypper": [["--non-interactive", "install"]],
    "pacman": [["-S", "--noconfirm"]],
    "apk": [["add"]],
}
_FONT_PACKAGES = {
    "apt-get": "fonts-wqy-microhei",
    "dnf": "wqy-microhei-fonts",
    "zypper": "wqy-microhei-fonts",
    "pacman": "wqy-microhei",
    "apk": "font-wqy-zenhei",
}


def setup(manifests: Manifests = None, sandbox: SandboxChoice = None, yes: Yes = False) -> None:
    """Install or build what the built-in servers need: a sandbox, Python packages, Chromium and the embedding model.

    On a terminal, it asks before each step.
    """
    from toolscore.manifest.schema.sandbox import IMAGE_BACKENDS

    warn_if_remote()
    home = Home.locate()
    # The manifest's problems are ignored here, because `launch` reports them.
    manifest = load_manifest(sources_of(manifests, home), home, lambda _: "-", lenient=True)
    steps = _SetupSteps(home, manifest.trust.search_path(os.environ.get("PATH", os.defpath)), yes=yes)
    failures: list[str] = []
    backend = None
    with _collecting(failures):
        backend = steps.set_up_sandbox(sandbox or manifest.sandbox.backend, manifest.sandbox.image)
    # A pod's image has its own packages, and Windows runs no code without a sandbox.
    runs_code_here = backend != "kubernetes" and not (backend == "none" and sys.platform == "win32")
    if manifest.builtins & {"code", "shell"} and backend and runs_code_here:
        _compile_bytecode()
        if manifest.sandbox.packages and backend not in IMAGE_BACKENDS:  # an image has its own font
            with _collecting(failures):
                steps.set_up_font()
        if manifest.sandbox.packages:
            with _collecting(failures):
                steps.set_up_packages(manifest, backend)
    if "browser" in manifest.builtins and backend and backend not in IMAGE_BACKENDS:  # an image has its own Chromium
        with _collecting(failures):
            steps.set_up_chromium()
    for model in manifest.embedding_models():
        with _collecting(failures):
            if model:
                steps.set_up_chosen_model(model)
            else:
                steps.set_up_model()
    if failures:
        raise Failure("\n".join(failures))


@contextlib.contextmanager
def _collecting(failures: list[str]) -> Iterator[None]:
    """A step that fails does not keep the later ones from running."""
    try:
        yield
    except Failure as failure:
        failures.append(str(failure))


def _compile_bytecode() -> None:
    """A sandbox cannot write bytecode, so without this it would compile every module at each start.

    pip compiles what it installs, but uv and an editable install do not.
    """
    from toolscore.sandbox.installations import our_libraries, our_packages

    folders = list(map(str, our_packages().values()))
    ipython = importlib.util.find_spec("IPython")
    if ipython and ipython.cached and not Path(ipython.cached).exists():
        folders += our_libraries()
    _run([sys.executable, "-I", "-W", "ignore", "-m", "compileall", "-qq", *folders])


class _SetupSteps:
    """The steps of `setup`. Each says when its part is ready, and otherwise raises `Failure`."""

    def __init__(self, home: Home, search_path: str, *, yes: bool) -> None:
        self._home = home
        self._search_path = search_path
        self._yes = yes

    def set_up_sandbox(self, choice: str, image: str) -> str:
        """Returns the name of the first back end that works."""
        from toolscore.sandbox.backends.selector import candidates, explain_unavailable
        from toolscore.sandbox.spec import SandboxSpec

        causes: dict[str, Failure] = {}
        for name in candidates(choice):
            try:
                is_confining = self._prepare_backend(name, SandboxSpec(choice, image), image)
            except Failure as cause:
                causes[name] = cause
            else:
                say(f"The sandbox is ready: {name}." if is_confining else "No sandbox is wanted: nothing to do.")
                return name
        raise explain_unavailable(causes)

    def set_up_font(self) -> None:
        from toolscore.common.fonts import has_cjk_font

        if has_cjk_font():
            return
        packages = [package for manager, package in _FONT_PACKAGES.items() if self._find_program(manager)]
        if problem := self._install_packages("a font for Chinese, Japanese and Korean", packages[:1]):
            raise Failure(f"Plots will show boxes for some labels: {problem}. Install Noto Sans CJK or WenQuanYi.")

    def set_up_packages(self, manifest: "Manifest", backend: str) -> None:
        from toolscore.sandbox.package_builder import PackageBuilder

        if problems := [str(each) for each in manifest.problems if each.key[:1] == ("sandbox",)]:
            raise Failure("\n".join(["The shared Python packages were not installed.", *problems]))
        builder = PackageBuilder(self._home, manifest, backend)
        names = ", ".join(manifest.sandbox.packages)
        try:
            if not run(builder.is_built()):
                if not self._is_allowed(f"Install {names} for all workspaces, with pip?"):
                    raise Failure("they are not installed")
                say(f"Installing {names} ...")
                run(builder.build())
        except Failure as error:
            reason = str(error).rstrip(".")
            raise Failure(
                f"Workspaces will lack the shared packages: {reason}. Run `toolscore setup` to try again."
            ) from None
        say(f"The shared Python packages are ready: {names}.")

    def set_up_chromium(self) -> None:
        from toolscore.common.chromium import find_chromium

        is_debian = Path("/etc/debian_version").exists() and "Ubuntu" not in Path("/etc/os-release").read_text()
        is_ubuntu = not is_debian and self._find_program("apt-get")  # whose package is only a snap
        problem = None
        if not find_chromium(self._search_path) and not is_ubuntu:
            packages = ["chromium", "fonts-dejavu-core", "libatomic1"] if is_debian else ["chromium"]
            problem = self._install_packages("Chromium", packages)
        was_declined = problem == "Chromium is not installed"
        if not find_chromium(self._search_path) and not was_declined:
            download = [sys.executable, "-P", "-m", "playwright", "install", "--with-deps", "--no-shell", "chromium"]
            if self._is_allowed(f"Download Playwright's Chromium, with `{shell_words.join(download)}`?"):
                _run(download)
        chromium = find_chromium(self._search_path)
        if not chromium:
            problem = problem or "there is no Chromium"
            raise Failure(f"The browser will not start: {problem}. Install it or Google Chrome.")
        say(f"The browser is ready: {chromium}.")

    def set_up_model(self) -> None:
        from toolscore.common.ranking import model_files

        try:
            folder = model_files.model_folder()
            if model_files.missing_files(folder):
                if not self._is_allowed(f"Download the embedding model {model_files.REPOSITORY} (23 MB) to {folder}?"):
                    raise Failure("the embedding model is not installed")
                model_files.download(folder)
        except (Failure, OSError) as error:
            raise Failure(f"Searches will rank by words alone: {error}. Run `toolscore setup` to try again.") from None
        say("The embedding model is ready.")

    def set_up_chosen_model(self, setting: str) -> None:
        """Download a server's `options.model` if it is a name on Hugging Face, and check that the model works."""
        from toolscore.common.ranking import model_files
        from toolscore.common.ranking.embedding.download import download_named
        from toolscore.common.ranking.embedding.model import check_model

        if model_files.is_default(setting):
            self.set_up_model()
            return
        try:
            folder = model_files.model_folder(setting)
            if model_files.is_hub_name(setting) and not folder.is_dir():
                if not self._is_allowed(f"Download the embedding model {setting} from Hugging Face to {folder}?"):
                    raise Failure(f"the embedding model {setting} is not installed")
                download_named(setting, folder)
            check_model(folder, setting)
        except (Failure, OSError) as error:
            raise Failure(
                f'Searches will fail: {error}. Correct "options.model", or run `toolscore setup` again.'
            ) from None
        say(f"The embedding model {setting} is ready.")

    def _prepare_backend(self, name: str, spec: "SandboxSpec", image: str) -> bool:
        """Install or build what the back end lacks. Returns whether it confines the code that it runs."""
        from toolscore.sandbox.backends.base import BubblewrapNotInstalled, ForbiddenByAppArmor, ImageNotBuilt

        try:
            return self._try_backend(name, spec)
        except ImageNotBuilt:
            self._build_image(image)
        except BubblewrapNotInstalled:
            if problem := self._install_packages("bubblewrap", ["bubblewrap"]):
                raise BubblewrapNotInstalled(problem) from None
        except ForbiddenByAppArmor:
            pass  # mended below, because a bubblewrap that has just been installed may be forbidden too
        try:
            return self._try_backend(name, spec)
        except ForbiddenByAppArmor as forbidden:
            if not self._load_apparmor_profile(forbidden.command_line):
                raise
        return self._try_backend(name, spec)

    def _try_backend(self, name: str, spec: "SandboxSpec") -> bool:
        from toolscore.process.reaper import Reaper
        from toolscore.sandbox.backends.selector import open_backend

        backend = open_backend(name, spec, self._home, Reaper(), self._search_path)
        run(backend.close())
        return backend.confines

    def _load_apparmor_profile(self, command_line: str) -> bool:
        """This changes the system's security policy, so unlike the other steps it is never done unasked."""
        from toolscore.sandbox.backends.bubblewrap.apparmor import commands_to_load_profile

        question = (
            "AppArmor forbids bubblewrap here. Load the profile that allows it, for all users of this machine, "
            f"with `{command_line}`?"
        )
        if not (self._yes or (sys.stdin.isatty() and confirm(question))):
            return False
        say("Loading bubblewrap's AppArmor profile ...")
        with contextlib.suppress(OSError):
            for program, *arguments in commands_to_load_profile():
                _run([*self._as_root(), self._find_program(program) or program, *arguments])
        return True  # the next try shows whether it worked

    def _build_image(self, base: str) -> None:
        from toolscore.sandbox.backends.base import ImageNotBuilt
        from toolscore.sandbox.backends.docker import containers, image

        if not self._is_allowed(f"Build the sandbox's Docker image, from {base}?"):
            raise ImageNotBuilt("the sandbox's Docker image is not built yet")
        say(f"Building the sandbox's image from {base}, which takes a few minutes ...")
        with containers.connect() as engine:
            image.build(engine, base)

    def _install_packages(self, title: str, packages: list[str]) -> str | None:
        """Install them with the system's package manager. Returns None, or else why they were not installed."""
        commands = self._package_manager_commands()
        if not commands:
            return f"{title} is not installed, and no known package manager is here"
        *preparations, install = commands
        install += packages
        if not self._is_allowed(f"Install {title}, with `{shell_words.join(install)}`?"):
            return f"{title} is not installed"
        say(f"Installing {title} ...")
        with contextlib.suppress(OSError):
            for command in preparations:  # a failure is ignored, because an old list of packages may be good enough
                _run(command)
            if _run(install) == 0:
                return None
        return f"{title} could not be installed (`{shell_words.join(install)}` failed)"

    def _package_manager_commands(self) -> list[list[str]]:
        for name, steps in _PACKAGE_MANAGERS.items():
            if program := self._find_program(name):
                return [[*self._as_root(), program, *arguments] for arguments in steps]
        return []

    def _as_root(self) -> list[str]:
        if sys.platform == "win32" or os.geteuid() == 0:
            return []
        sudo = self._find_program("sudo") or "sudo"
        return [sudo] if sys.stdin.isatty() else [sudo, "-n"]  # -n fails instead of asking for a password

    def _find_program(self, name: str) -> str | None:
        return shutil.which(name, path=self._search_path)

    def _is_allowed(self, question: str) -> bool:
        return self._yes or not sys.stdin.isatty() or confirm(question)


def _run(command: list[str]) -> int:
    return subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode
