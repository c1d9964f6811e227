"""The host's package indexes and certificates, for package managers in a sandbox. Passwords are left out."""

import configparser
import contextlib
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from toolscore.common.addresses import HostPattern, normal_host
from toolscore.common.files import read_text
from toolscore.common.programs import which

_PIP_KEYS = ("index-url", "extra-index-url", "find-links", "no-index", "trusted-host", "cert", "constraint", "timeout")
_INDEX_VARIABLES = ("UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_NATIVE_TLS", "GOPROXY", "HF_ENDPOINT")
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("GIT_SSL_CAINFO", "NIX_SSL_CERT_FILE", "NPM_CONFIG_CAFILE"),
)
# Where npm keeps its table of defaults. The npm 9 of Debian and Ubuntu has it in the second place.
_NPM_DEFAULTS = ("node_modules/@npmcli/config/lib/definitions/definitions.js", "lib/utils/config/definitions.js")


@dataclass
class PackageIndexes:
    """The variables, hosts and files that package managers in a sandbox need, to install as the host does."""

    environment: dict[str, str] = field(default_factory=dict)
    hosts: list[HostPattern] = field(default_factory=lambda: [HostPattern(each, (443,)) for each in _default_hosts()])
    paths: list[Path] = field(default_factory=list)
    with_passwords: set[str] = field(default_factory=set)  # the variables from which a password was removed

    def add(self, name: str, value: str) -> None:
        words = [value] if Path(value).is_absolute() and os.path.exists(value) else value.split()  # noqa: PTH110
        self.environment[name] = " ".join(self._add_location(name, word) for word in words)

    def _add_location(self, name: str, word: str) -> str:
        """If `word` is a URL or a path, give sandboxes access to it. Returns it as they should see it."""
        with contextlib.suppress(ValueError):
            url = urlsplit(word)
            if url.scheme in ("http", "https") and url.hostname:
                port = url.port or (443 if url.scheme == "https" else 80)
                self.hosts.append(HostPattern(normal_host(url.hostname), (port,)))
                if "@" in url.netloc:
                    self.with_passwords.add(name)
                return url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
            from urllib.request import url2pathname  # here, because it is slow to import

            path = Path(url2pathname(url.path) if url.scheme == "file" else word).expanduser()
            if path.is_absolute() and path.exists():
                self.paths.append(path)
                if "INDEX" in name:
                    self.paths += _packages_of(path)
                return word if url.scheme == "file" else str(path)
        return word


def read_indexes(search_path: str) -> PackageIndexes:
    settings = {**_pip_settings(), "NPM_CONFIG_REGISTRY": _npm_registry()}
    settings |= {name: os.environ.get(name, "") for name in (*_INDEX_VARIABLES, *_CERTIFICATE_VARIABLES)}
    indexes = PackageIndexes()
    if npm_host := _npm_default_host(search_path):
        indexes.hosts.append(HostPattern(npm_host, (443,)))
    for name, value in settings.items():
        if value.strip():
            indexes.add(name, value.strip())
    return indexes


def _packages_of(index: Path) -> list[Path]:
    """An index on disk links to its packages in a folder beside it. Any one of its pages shows which folder."""
    for page in index.glob("*/index.html"):
        if link := re.search(r'href="\.\./\.\./([\w-]+)/', page.read_text(errors="replace")):
            return [index.with_name(link[1])]
        break
    return []


def _default_hosts() -> list[str]:
    """The hosts that pip uses by default. On some networks these names lead to a private mirror."""
    try:
        from pip._internal.models.index import PyPI

        return [PyPI.netloc, PyPI.file_storage_domain]
    except (ImportError, AttributeError):  # this is pip's private API; a public address is allowed anyway
        return []


def _pip_settings() -> dict[str, str]:
    """Read pip's settings as pip would. Asking pip itself would add half a second to the first call."""
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    chosen = os.environ.get("PIP_CONFIG_FILE")
    shared = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    own = ["~/.pip", "~/.config/pip", platformdirs.user_config_dir("pip", appauthor=False, roaming=True)]
    files = [Path(each, name).expanduser() for each in (*shared, "/etc", *own, sys.prefix)]
    if chosen == os.devnull:
        files = []
    elif chosen:
        files.append(Path(chosen))
    parser = configparser.RawConfigParser()
    for path in files:
        with contextlib.suppress(OSError, ValueError, configparser.Error):
            parser.read_string(read_text(path).text)
    sections = [parser[section] for section in ("global", "install") if parser.has_section(section)]
    found = {key.replace("_", "-"): value for section in sections for key, value in section.items()}
    variables = {f"PIP_{key.upper().replace('-', '_')}": found.get(key, "") for key in _PIP_KEYS}
    return {name: os.environ.get(name) or value for name, value in variables.items()}


def _npm_registry() -> str:
    if chosen := os.environ.get("NPM_CONFIG_REGISTRY") or os.environ.get("npm_config_registry"):  # noqa: SIM112
        return chosen
    try:
        found = re.search(r"^\s*registry\s*=\s*\"?([^\s\"]+)", read_text(Path.home() / ".npmrc").text, re.MULTILINE)
    except (OSError, ValueError):
        return ""
    return found[1] if found else ""


def _npm_default_host(search_path: str) -> str:
    """Read it from npm's table of defaults, because running npm takes as long as starting a kernel."""
    npm = which("npm", search_path)
    if not npm:
        return ""
    for table in _NPM_DEFAULTS:
        with contextlib.suppress(OSError, ValueError):
            text = read_text(Path(npm).resolve().parent.parent / table, "utf-8").text
            if found := re.search(r"\('registry', {\s*default: 'https://([^/']+)", text):
                return found[1]
    return ""
