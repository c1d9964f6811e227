"""Text in legacy encodings, which every built-in must handle alike."""

import pytest

POLISH = "miasto;ulica;kwota\r\nŁódź;Świętokrzyska;12 zł\r\nGdańsk;Długa;40 zł\r\n"
SAMPLES = [
    ("cp1250", POLISH, "Łódź"),
    ("gb18030", "名称,数量\r\n铅笔,12\r\n橡皮,3\r\n", "数量"),
    ("cp1257", "miestas;gatvė\r\nŠiauliai;Tilžės gatvė\r\nPanevėžys;Laisvės aikštė\r\n", "Panevėžys"),
    ("cp866", "город;улица\r\nМосква;Тверская улица\r\n", "Москва"),  # noqa: RUF001
    ("koi8-u", "місто;вулиця\r\nКиїв;Хрещатик, її східний бік\r\n", "Київ"),  # noqa: RUF001
]


@pytest.mark.parametrize(("encoding", "text", "word"), SAMPLES)
def test_each_tool_reads_it_alike_and_says_that_it_guessed(agent, encoding, text, word):
    path = agent.put(f"alike/{encoding}.csv", text.encode(encoding))
    results = [
        agent.text("files_read", path=path),
        agent.text("files_grep", pattern=word, path=path),
        agent.text("shell_run", command=f"cat {path}"),
        agent.text("files_edit", path=path, old=word, new=word * 2),
    ]
    for result in results:
        assert word in result
        assert f"UTF-8: shown as {encoding}, which is a guess]" in result
    assert agent.get(path) == text.replace(word, word * 2).encode(encoding)


def test_the_caller_can_name_the_encoding(agent):
    agent.put("dos.txt", "Größe;5\r\n".encode("cp850"))
    assert agent.text("files_read", path="dos.txt", encoding="CP850") == "1\tGröße;5"
    assert "which is a guess" in agent.text("files_grep", pattern="Größe", path="dos.txt")
    assert agent.text("files_grep", pattern="Größe", path="dos.txt", encoding="cp850") == "dos.txt:1:Größe;5"
    agent.text("files_write", path="dos.txt", content="Höhe;7\r\n", append=True, encoding="cp850")
    assert "cannot hold" in agent.failure("files_write", path="dos.txt", content="日本", encoding="cp850")
    assert agent.get("dos.txt") == "Größe;5\r\nHöhe;7\r\n".encode("cp850")
    assert "not utf-8 show as \ufffd" in agent.text("files_read", path="dos.txt", encoding="utf8")
    for name in ("klingon", "base64", "idna"):
        assert "no encoding named" in agent.failure("files_read", path="dos.txt", encoding=name)


@pytest.mark.parametrize("encoding", ["cp037", "utf-16", "utf-8-sig", "iso2022_jp"])
def test_a_file_written_in_a_named_encoding_is_read_back_in_it(agent, encoding):
    agent.text("files_write", path="named.txt", content="one\ntwo\nthree\n", encoding=encoding)
    assert agent.get("named.txt") == "one\ntwo\nthree\n".encode(encoding)
    assert agent.text("files_read", path="named.txt", offset=2, encoding=encoding) == "2\ttwo\n3\tthree"


def test_the_first_accent_may_be_far_down(agent):
    agent.put("late.csv", ("Opole;Rynek;1\r\n" * 50_000 + POLISH).encode("cp1250"))
    assert "50002\tŁódź;" in agent.text("files_read", path="late.csv", offset=-3)
    assert agent.text("files_grep", pattern="Łódź", path="late.csv").startswith("late.csv:50002:Łódź;")


def test_only_the_lines_of_output_that_are_not_utf8_are_guessed(agent):
    agent.put("cities.csv", POLISH.encode("cp1250"))
    assert agent.text("shell_run", command="echo 日本語; cat cities.csv").startswith(
        "日本語\nmiasto;ulica;kwota\nŁódź;"
    )


def test_a_diff_says_that_it_guessed(agent):
    agent.put("changed.csv", POLISH.encode("cp1250"))
    agent.sh("sed -i s/12/13/ changed.csv")
    diff = agent.text("workspace_diff", path="changed.csv")
    assert "+Łódź;Świętokrzyska;13 zł" in diff
    assert "cp1250, which is a guess" in diff
