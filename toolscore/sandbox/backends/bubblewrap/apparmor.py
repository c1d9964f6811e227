"""Ubuntu's rule that only a program with an AppArmor profile may use a user namespace, and the cure for bubblewrap."""

from pathlib import Path

from toolscore.common import shell_words

SYSTEM_BUBBLEWRAP = Path("/usr/bin/bwrap")  # the profile covers no other copy
PROFILE_PACKAGE = "apparmor-profiles"
_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_CONTROLS = Path("/sys/kernel/security/apparmor")
_PACKAGED_PROFILE = Path("/usr/share/apparmor/extra-profiles/bwrap-userns-restrict")
_INSTALLED_PROFILE = Path("/etc/apparmor.d/bwrap-userns-restrict")  # profiles in this folder are loaded at each boot


def restricts_user_namespaces() -> bool:
    """A container sees its host's setting too, but not AppArmor's controls, so no profile can be loaded from there."""
    try:
        return _RESTRICTION.read_text().strip() == "1" and _CONTROLS.is_dir()
    except OSError:
        return False


def commands_to_load_profile() -> list[list[str]]:
    """What root has to run. Ubuntu 24.04 has the profile in an optional package, and 25.04 installs it."""
    commands = []
    if not _INSTALLED_PROFILE.exists():
        if not _PACKAGED_PROFILE.exists():
            commands += [["apt-get", "update"], ["apt-get", "install", "-y", PROFILE_PACKAGE]]
        commands.append(["install", "-m", "644", str(_PACKAGED_PROFILE), str(_INSTALLED_PROFILE)])
    return [*commands, ["apparmor_parser", "-r", str(_INSTALLED_PROFILE)]]


def command_line_to_load_profile() -> str:
    """The same commands as one line, for a person to paste."""
    return " && ".join(shell_words.join(["sudo", *command]) for command in commands_to_load_profile())
