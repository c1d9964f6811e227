"""Bytes become the right text, however they were saved."""

import codecs
import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolscore.common.encodings import SAMPLE_BYTES, decode_start, decode_text, web_encoding
from toolscore.common.errors import Failure
from toolscore.tasks.pool import read_tasks

SAMPLES = [
    ("cp1252", "café"),
    ("cp1252", "Grüße, 5 €"),
    ("cp1252", "© 2026 Société Générale"),
    ("cp1252", "naïve “quoted” text"),
    ("cp1250", "Zażółć gęślą jaźń, proszę pana."),
    ("iso8859-2", "Proszę wysłać książkę do Łodzi, dziękuję."),
    ("cp1254", "Günaydın, bugün hava çok güzel. Teşekkürler, sağ olun."),  # noqa: RUF001
    ("cp1251", "Привет, как дела?"),
    ("koi8-r", "Привет, как дела?"),
    ("gbk", "你好。这是一个中文文件。"),
    ("big5", "你好。這是一個中文檔案。"),
    ("shift_jis", "これは日本語の表です。"),
    ("euc_jp", "これは日本語の表です。"),
    *((encoding, "Привет, café, 日本") for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
]


@pytest.mark.parametrize(("encoding", "words"), SAMPLES)
@pytest.mark.parametrize("layout", ["%s\r\n", '{"mcpServers": {"a": {"command": "python", "env": {"WORD": "%s"}}}}\n'])
def test_text_is_read_and_written_back_as_it_was_saved(encoding, words, layout):
    text = layout % words
    saved = decode_text(text.encode(encoding))
    assert saved.text == text
    assert saved.is_guess == (not encoding.startswith("utf"))
    assert saved.encode(f"{text}more") == f"{text}more".encode(encoding)


def test_a_byte_order_mark_keeps_its_order_and_outranks_a_declaration():
    data = codecs.BOM_UTF16_BE + "é".encode("utf-16-be")
    saved = decode_text(data, "cp1251")
    assert (saved.text, saved.encode("é")) == ("é", data)
    assert decode_text(b"\xe9", "cp1251").text == "й"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff\ufffd"), max_size=40))
def test_any_utf8_is_read_as_utf8(text):
    saved = decode_text(text.encode())
    assert (saved.text, saved.encoding, saved.is_binary) == (text, "utf-8", False)


@pytest.mark.parametrize("ending", ["", " é"])
@pytest.mark.parametrize(
    "text",
    ["\x1b[31mred\x1b[0m", "a+AGE-b +ZeVnLIqe-", "~{<:Ky2;S{#,NpJ)l6HK!#~}", "GIF89a is", "<meta charset=cp1251>"],
)
def test_utf8_that_resembles_something_else_is_still_utf8(text, ending):
    saved = decode_text((text + ending).encode())
    assert (saved.text, saved.encoding, saved.is_binary) == (text + ending, "utf-8", False)


@pytest.mark.parametrize("position", [0, 4095, 4096, SAMPLE_BYTES - 2, SAMPLE_BYTES - 1, SAMPLE_BYTES, 1_000_000])
def test_the_first_accent_may_be_anywhere(position):
    start = ("plain words " * position)[:position]
    data = f"{start}日 and more".encode()
    assert decode_text(data).text == f"{start}日 and more"
    assert decode_start(io.BytesIO(data)).encoding == "utf-8"
    western = f"{start} Le garçon a déjà mangé."
    assert decode_text(western.encode("cp1252")).text == western


def test_bytes_that_are_no_text_are_binary():
    assert decode_text(bytes(range(256)) * 4, errors="replace").is_binary


def test_a_guess_that_would_change_other_bytes_is_not_written_back():
    saved = decode_text(
        "これは日本語の表です。".encode("cp932") + b"\x87\x90"
    )  # cp932 has two codes for this character.
    with pytest.raises(Failure, match="Save it as UTF-8"):
        saved.encode(saved.text)


def test_a_charset_label_is_read_as_browsers_read_it():
    labels = ["ISO-8859-1", "UTF8", "nonsense", "base64", None]
    assert [web_encoding(label) for label in labels] == ["cp1252", "utf-8", None, None, None]


@pytest.mark.parametrize(("encoding", "words"), SAMPLES)
def test_a_task_file_is_read_however_it_was_saved(tmp_path, encoding, words):
    task = {"task": words, "checks": [{"type": "equals", "value": words}]}
    path = tmp_path / "tasks.jsonl"
    path.write_bytes(f"{json.dumps(task, ensure_ascii=False)}\r\n".encode(encoding))
    assert [(each.task, each.answers) for each in read_tasks(path)] == [(words, [words])]


def test_a_secret_that_is_not_text_is_refused(tmp_path):
    command = [sys.executable, "-m", "toolscore", "secrets", "set", "KEY"]
    env = {"TOOLSCORE_HOME": str(tmp_path)}
    done = subprocess.run(command, input=bytes(range(256)), env=env, cwd=tmp_path, capture_output=True, check=False)
    assert (done.returncode, b"The value is not text." in done.stderr) == (2, True)


def test_ascii_is_decoded_without_loading_the_models():
    code = (
        "import sys; from toolscore.common.encodings import decode_text\n"
        "sys.addaudithook(lambda event, args: event == 'open' and 'models.bin' in str(args[0]) and print('loaded'))\n"
        "decode_text(b'{}'); print('ascii'); decode_text(b'caf\\xe9')"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split()[:2] == ["ascii", "loaded"]
