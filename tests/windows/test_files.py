"""Files and pipes, which Windows treats in its own way."""

import os
import socket
import struct
import threading

import pytest
import win32file
import win32pipe
from docker.transport.npipesocket import NpipeSocket
from docker.utils.socket import frames_iter

from toolscore.common.files import write_atomically
from toolscore.common.paths import remove_tree
from toolscore.sandbox.backends.docker.named_pipe import NamedPipe


def test_a_file_is_replaced_once_its_reader_has_closed_it(site, monkeypatch):
    path = site.write("key", "old")
    with path.open() as reader:
        monkeypatch.setattr("time.sleep", lambda _: reader.close())
        write_atomically(path, b"new\n")
        assert reader.closed
    assert path.read_bytes() == b"new\n"


def test_a_folder_with_read_only_files_is_removed(site):
    site.write("repository/objects/ab", "").chmod(0o444)
    remove_tree(site.folder / "repository")
    assert not list(site.folder.iterdir())


def test_a_container_answers_on_a_named_pipe_after_its_input_is_closed():
    """The other end stands in for the Docker engine, which takes an empty message for the end of the input."""
    name = rf"\\.\pipe\toolscore-test-{os.getpid()}"
    mode = win32pipe.PIPE_TYPE_MESSAGE | win32pipe.PIPE_READMODE_MESSAGE
    engine = win32pipe.CreateNamedPipe(name, win32pipe.PIPE_ACCESS_DUPLEX, mode, 1, 4096, 4096, 0, None)

    def echo_at_the_end():
        received = b"".join(iter(lambda: win32file.ReadFile(engine, 4096)[1], b""))
        win32file.WriteFile(engine, struct.pack(">BxxxL", 1, len(received)) + received)
        win32file.FlushFileBuffers(engine)
        engine.Close()

    attachment = NpipeSocket()
    attachment.connect(name)
    threading.Thread(target=echo_at_the_end, daemon=True).start()
    pipe = NamedPipe(attachment)
    pipe.settimeout(None)
    for data in (b"last ", b"", b"words"):
        pipe.sendall(data)
    pipe.shutdown(socket.SHUT_WR)
    frames = frames_iter(pipe, tty=False)
    assert next(frames) == (1, b"last words")
    with pytest.raises(ConnectionError):
        next(frames)
    pipe.close()
