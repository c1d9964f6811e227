"""The environment variables that a child process gets."""

import os
import sys
from collections.abc import Mapping

# What programs need in order to run at all, to speak the user's language, and to reach the network.
_ESSENTIAL = frozenset(
    """
    PATH HOME USER LOGNAME SHELL TERM TZ TMPDIR TMP TEMP LANG LANGUAGE DISPLAY WAYLAND_DISPLAY
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR XDG_STATE_HOME
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO
    NIX_SSL_CERT_FILE PIP_CERT NPM_CONFIG_CAFILE UV_NATIVE_TLS
    APPDATA LOCALAPPDATA USERPROFILE USERNAME HOMEDRIVE HOMEPATH SYSTEMROOT SYSTEMDRIVE COMSPEC PATHEXT
    PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 PROGRAMDATA WINDIR PROCESSOR_ARCHITECTURE
    """.split()  # noqa: SIM905
)
DATABASE_URL = "TOOLSCORE_DATABASE_URL"
_OUR_KEYS = ("TOOLSCORE_KEY", "TOOLSCORE_ADMIN_TOKEN", "TOOLSCORE_SECRET_KEY", DATABASE_URL, "PGPASSWORD")


def for_command(own: Mapping[str, str]) -> dict[str, str]:
    """For a third party's program: only the essential variables, and the server's `own`."""
    inherited = {
        name: value for name, value in os.environ.items() if name.upper() in _ESSENTIAL or name.startswith("LC_")
    }
    return _merged(inherited, own)


def for_users_code(own: Mapping[str, str]) -> dict[str, str]:
    """For the user's own code: every variable except the gateway's credentials, and the server's `own`."""
    return _merged({name: value for name, value in os.environ.items() if name not in _OUR_KEYS}, own)


def _merged(inherited: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    if sys.platform == "win32":  # "Path" is the same variable as PATH, and `os.environ` has it in capitals
        own = {name.upper() if name.upper() in inherited else name: value for name, value in own.items()}
    return {**inherited, **own}


def for_database() -> dict[str, str]:
    """The database's URL, and the PG* variables that libpq reads with it."""
    wanted = (name for name in os.environ if name == DATABASE_URL or name.startswith("PG"))
    return {name: os.environ[name] for name in wanted} if os.environ.get(DATABASE_URL) else {}
