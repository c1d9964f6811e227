"""Other people's programs, for tests and benchmarks: each installed once, into `.cache`.

`tests/environments/` says what goes into each. Run as a module, this installs those that the tests use.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from filelock import FileLock

from toolscore.common.fonts import has_cjk_font
from toolscore.manifest.schema.sandbox import DEFAULT_PACKAGES

ROOT = Path(__file__).parents[2]
CACHE = (ROOT / ".cache").resolve()
RECIPES = ROOT / "tests" / "environments"
OLDEST_NODE = 22  # the conformance suite crashes on Node 20
SDK_VERSION = "2.4.1"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
E5_MODEL = "intfloat/e5-small-v2"
NO_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
OPENAPI_PACKAGE = "@octokit/openapi@23.0.2"


class Unavailable(Exception):
    """A component that this machine does not have and cannot get."""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise Unavailable(f"`{' '.join(map(str, command))}` failed:\n{(done.stderr or done.stdout)[-2000:]}")
    return done.stdout


def _refuse_on_windows(name):
    if sys.platform == "win32":
        raise Unavailable(f"The tests can install {name} only on Linux.")


def once(name, recipe, install):
    _refuse_on_windows(name)
    folder, digest = CACHE / name, hashlib.sha256(f"{recipe} {CACHE}".encode()).hexdigest()
    stamp = CACHE / f"{name}.installed"
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not (stamp.exists() and stamp.read_text() == digest and folder.exists()):
            print(f"Installing {name} into .cache ...", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            stamp.write_text(digest)
    return folder


def _recipe(name):
    return [path.read_text() for path in sorted((RECIPES / name).iterdir())]


@cache
def python_environment(name, *options):
    """The `bin` folder of a virtual environment."""

    def install(folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        pins = ["-r", RECIPES / name / "requirements.txt", "-c", RECIPES / name / "constraints.txt"]
        run(sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", *options, *pins)

    return once(name, _recipe(name), install) / "bin"


def openenv():
    """Its clients and its command. The recipe lists all that they need, which leaves out Gradio."""
    return python_environment("openenv", "--no-compile", "--no-deps")


def data_libraries():
    """The tests import little of these, and compiling all of them would take longer than the tests."""
    return python_environment("values", "--no-compile")


def conda_install(folder, *packages, options=()):
    if not shutil.which("micromamba"):
        raise Unavailable(f"micromamba is needed, to install {' '.join(packages)}.")
    run("micromamba", "create", "--yes", "--prefix", folder, "--channel", "conda-forge", *options, *packages)


@cache
def conda_programs(name, *packages):
    """The `bin` folder of these packages from conda-forge."""
    return once(name, packages, lambda folder: conda_install(folder, *packages)) / "bin"


def postgres_programs():
    """Debian keeps them off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else conda_programs("postgres", "postgresql=18")


def cluster_programs():
    kubernetes = [f"kubernetes-{part}=1.34" for part in ("server", "node", "client")]
    return conda_programs("kubernetes", *kubernetes, "etcd", "docker-compose")


def oldest_python():
    """The oldest that `sandbox.python` may be, with the IPython that it can have."""
    return conda_programs("python39", "python=3.9", "ipython") / "python"


def nginx():
    return conda_programs("nginx", "nginx") / "nginx"


@cache
def node():
    found = shutil.which("node")
    if found and int(run(found, "--version").lstrip("v").split(".")[0]) >= OLDEST_NODE:
        return Path(found)
    return conda_programs("nodejs", "nodejs=24") / "node"


def node_path():
    return f"{node().parent}{os.pathsep}{os.environ['PATH']}"


@cache
def node_modules(name="node"):
    def install(folder):
        folder.mkdir()
        shutil.copy(RECIPES / name / "package.json", folder)
        run("npm", "install", "--ignore-scripts", "--no-audit", cwd=folder, env={**os.environ, "PATH": node_path()})

    return once(name, _recipe(name), install) / "node_modules"


def node_program(name, modules="node"):
    return [str(node()), str(node_modules(modules) / ".bin" / name)]


@cache
def conformance_server():
    """The folder that holds the server which the conformance suite expects. It ships in the SDK's sources."""

    def install(folder):
        wanted = ["--no-deps", "--no-binary", "mcp", f"mcp=={SDK_VERSION}", "--dest", folder]
        run(sys.executable, "-m", "pip", "download", *wanted)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            members = [each for each in archive if "/everything-server/" in each.name and each.isfile()]
            archive.extractall(folder, members, filter="data")

    return once("sdk-sources", SDK_VERSION, install) / f"mcp-{SDK_VERSION}/examples/servers/everything-server"


@cache
def large_openapi_document():
    """GitHub's, from the npm package that ships it."""

    def install(folder):
        folder.mkdir()
        run("npm", "pack", "--silent", OPENAPI_PACKAGE, cwd=folder, env={**os.environ, "PATH": node_path()})
        with tarfile.open(packed := next(folder.glob("*.tgz"))) as archive:
            wanted = next(each for each in archive if each.name.endswith("/api.github.com.json"))
            (folder / "api.json").write_bytes(archive.extractfile(wanted).read())
        packed.unlink()

    return once("openapi", OPENAPI_PACKAGE, install) / "api.json"


@cache
def wheels(name):
    """For this Python, and for the one in `debian_root`."""

    def install(folder):
        pins = ["-r", RECIPES / name / "requirements.txt", "-c", RECIPES / name / "constraints.txt"]
        for version in {"3.11", "{}.{}".format(*sys.version_info)}:
            wanted = ["--only-binary", ":all:", "--python-version", version, "--dest", folder]
            run(sys.executable, "-m", "pip", "download", *wanted, *pins)

    return once(f"{name}-wheels", _recipe(name), install)


@cache
def real_project():
    """The source archive of a project whose tests need only the standard library."""

    def install(folder):
        run(sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "cachetools", "--dest", folder, pin)

    pin = "cachetools==5.5.2"
    return next(once("real-project", pin, install).iterdir())


@cache
def image_wheels():
    """What the Dockerfile installs, for the Python in `debian_root`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        each
        for name, listed in project["optional-dependencies"].items()
        if name not in ("dev", "langchain")
        for each in listed
    ]
    dependencies = [each for each in project["dependencies"] if not each.startswith("toolscore[")]
    wanted = [*dependencies, *extras, "hatchling", *DEFAULT_PACKAGES]

    def install(folder):
        options = ["--only-binary", ":all:", "--python-version", "3.11.2", "--dest", folder]
        run(sys.executable, "-m", "pip", "download", *options, "-c", ROOT / "constraints.txt", *wanted)

    return once("image-wheels", [wanted, (ROOT / "constraints.txt").read_text()], install)


@cache
def system_program(name, package):
    """From Debian's packages, if it is missing and we may install it."""
    _refuse_on_windows(package)
    CACHE.mkdir(exist_ok=True)
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin", "/usr/lib/cni", "/usr/lib/wine"])
    with FileLock(CACHE / "apt.lock"):
        if not shutil.which(name, path=search_path) and shutil.which("apt-get") and os.geteuid() == 0:
            print(f"Installing {package} ...", file=sys.stderr)
            quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run(["apt-get", "update", "-qq"], capture_output=True, check=False)
            run("apt-get", "install", "-y", "-qq", "--no-install-recommends", package, env=quiet)
    if not (found := shutil.which(name, path=search_path)):
        raise Unavailable(f"{name} is needed. Install the package {package}.")
    return found


@cache
def bubblewrap():
    run(system_program("bwrap", "bubblewrap"), "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true")


def chromium():
    return system_program("chromium", "chromium")


@cache
def model():
    """As a user gets it."""

    def install(folder):
        (home := folder.with_name("model-home")).mkdir(exist_ok=True)
        (home / "mcp_servers.json").write_text('{"mcpServers": {"memory": {"builtin": "memory"}}}')
        variables = {**os.environ, "TOOLSCORE_HOME": str(home), "TOOLSCORE_MODEL_DIR": str(folder)}
        run(sys.executable, "-m", "toolscore", "setup", "--sandbox=none", "--yes", cwd=home, env=variables)

    return once("model", "all-MiniLM-L6-v2", install)


@cache
def named_model(name):
    """The folder of a model on Hugging Face, as `toolscore setup` downloads it for `options.model`."""

    def install(folder):
        (home := folder / "home").mkdir(parents=True)
        servers = {"memory": {"builtin": "memory", "options": {"model": name}}}
        (home / "mcp_servers.json").write_text(json.dumps({"mcpServers": servers}))
        variables = {**os.environ, "TOOLSCORE_HOME": str(home), "XDG_CACHE_HOME": str(folder)}
        run(sys.executable, "-m", "toolscore", "setup", "--sandbox=none", "--yes", cwd=home, env=variables)

    return once(name.partition("/")[2], name, install) / "toolscore" / "models" / name.replace("/", "--")


def shared_packages(sandbox=None, env=None):
    """The variable that gives a gateway the default shared environment, as `toolscore setup` builds it."""
    sandbox = {"backend": "bubblewrap", **(sandbox or {})}
    name = f"packages-{sandbox['backend']}"
    pins = RECIPES / "analysis" / "constraints.txt"

    def install(folder):
        (home := folder.with_name(f"{name}-home")).mkdir(exist_ok=True)
        manifest = {"mcpServers": {"code": {"builtin": "code"}}, "sandbox": sandbox}
        (home / "mcp_servers.json").write_text(json.dumps(manifest))
        variables = {"TOOLSCORE_HOME": str(home), "TOOLSCORE_PACKAGES_DIR": str(folder), "PIP_CONSTRAINT": str(pins)}
        run(
            sys.executable,
            "-m",
            "toolscore",
            "setup",
            "--yes",
            cwd=home,
            env={**os.environ, **(env or {}), **variables},
        )

    sources = [ROOT / "toolscore" / "sandbox" / each for each in ("inside/install_packages.py", "package_folder.py")]
    recipe = [DEFAULT_PACKAGES, sandbox.get("image"), sys.version, *(each.read_text() for each in (pins, *sources))]
    if sandbox["backend"] == "bubblewrap" and not has_cjk_font():  # the cache may have outlasted the machine
        shutil.rmtree(CACHE / name, ignore_errors=True)
    return {"TOOLSCORE_PACKAGES_DIR": str(once(name, recipe, install))}


@cache
def python_manual():
    """The folder of its HTML pages: real prose, for benchmarks."""

    def install(folder):
        folder.mkdir()
        run("apt-get", "download", "python3.11-doc", cwd=folder)
        run("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)

    return once("python-manual", "3.11", install) / "usr/share/doc/python3.11/html"


@cache
def debian_root():
    """A small system with Python, as a tar file. It stands in for an image from a registry."""
    _refuse_on_windows("Docker")
    if os.geteuid() != 0:
        raise Unavailable("The tests start a Docker engine of their own, which takes root.")
    wanted = ["--variant=minbase", "--include=python3,ca-certificates,curl,git,procps,unzip", "bookworm"]

    def install(folder):
        folder.mkdir()
        run(system_program("debootstrap", "debootstrap"), *wanted, folder / "root")
        run(
            "tar",
            "-C",
            folder / "root",
            "--exclude=*.deb",
            "--exclude=./usr/share/locale",
            "-cf",
            folder / "root.tar",
            ".",
        )
        shutil.rmtree(folder / "root")

    return once("debian", wanted, install) / "root.tar"


def main():
    from tests.support.engine import docker_engine, product_image
    from tests.support.wine import wine

    def images():
        with docker_engine():
            product_image()

    def packages():
        bubblewrap()
        shared_packages()

    def install(step):
        try:
            step()
        except Unavailable as error:  # the tests that need it say so again, and in CI they fail
            print(error, file=sys.stderr)

    steps = [images, packages, chromium, model, node_modules, conformance_server, partial(wheels, "analysis")]
    steps += [
        partial(python_environment, name)
        for name in ("sdk1", "git", "sqlite", "frameworks", "schemathesis", "agent-protocol", "fastmcp-tasks")
    ]
    steps += [
        partial(node_modules, "apps"),
        partial(node_modules, "openid"),
        partial(node_modules, "vite"),
        partial(node_modules, "widgets"),
        partial(python_environment, "django"),
        partial(python_environment, "atif"),
        data_libraries,
        openenv,
        large_openapi_document,
        real_project,
        postgres_programs,
        nginx,
        cluster_programs,
        image_wheels,
        oldest_python,
        wine,
        partial(named_model, MULTILINGUAL_MODEL),
        partial(named_model, E5_MODEL),
    ]
    with ThreadPoolExecutor(2) as pool:  # the images take as long as all the rest
        list(pool.map(install, steps))


if __name__ == "__main__":
    from tests.support import externals  # this module under its own name, whose `Unavailable` the others raise

    externals.main()
