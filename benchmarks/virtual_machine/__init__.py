"""Checks of cgroups version 2, systemd and AppArmor, in a Debian guest under QEMU."""
