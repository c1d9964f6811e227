"""`disk.json` in a workspace's folder, which has what was last measured of it. Everything here blocks."""

import contextlib
from pathlib import Path

import msgspec

_FILE_NAME = "disk.json"
_FILE_BYTES = 128


class DiskRecord(msgspec.Struct, frozen=True):
    """The content of `disk.json`."""

    initial: int = 0  # the bytes that were there before it had a cap, which do not count
    used: int = 0  # the bytes that count
    kills: int = 0  # the times that it went on growing since it became full


def read_record(folder: Path) -> DiskRecord | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / _FILE_NAME).read_bytes(), type=DiskRecord)
    return None


def write_record(folder: Path, record: DiskRecord) -> bool:
    """Returns whether it worked. The file is overwritten in place, which works on a full disk too."""
    with contextlib.suppress(OSError):
        (path := folder / _FILE_NAME).touch(0o600)
        with path.open("r+b") as file:
            file.write(msgspec.json.encode(record).ljust(_FILE_BYTES))
        return True
    return False
