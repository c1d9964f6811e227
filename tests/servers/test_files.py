"""The `files` server, on each back end."""

import base64
import io
import json
import unicodedata

import docx
import openpyxl
import pytest
from PIL import Image

from tests.support import web
from tests.support.sandboxes import Agent
from tests.support.wire import text_of

TEXT = "first café\nsecond\nthird\n"
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cp1252": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
}


def test_what_is_written_is_read_with_line_numbers(agent):
    assert agent.text("files_write", path="notes/a.txt", content=TEXT) == "Created notes/a.txt (25 bytes)."
    assert agent.text("files_read", path="/workspace/notes/a.txt") == "1\tfirst café\n2\tsecond\n3\tthird"
    assert (
        agent.text("files_read", path="notes/a.txt", offset=2, limit=1)
        == "2\tsecond\n[There is more: go on with offset=3]"
    )
    agent.text("files_write", path="notes/a.txt", content="fourth", append=True)
    assert agent.text("files_read", path="notes/a.txt", offset=-2) == "3\tthird\n4\tfourth"
    assert "fewer than 9 lines" in agent.failure("files_read", path="notes/a.txt", offset=9)
    assert 'Did you mean "a.txt"?' in agent.failure("files_read", path="notes/b.txt")
    assert "Use list" in agent.failure("files_read", path="notes")
    assert agent.text("files_read", path=agent.put("nothing", b"")) == "[empty file]"
    assert "binary" in agent.failure("files_read", path=agent.put("data.bin", bytes(range(256)) * 4))


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_is_read_searched_and_edited_with_every_other_byte_kept(agent, way):
    path = agent.put(f"saved/{way}.txt", SAVED_AS[way](TEXT))
    assert agent.text("files_read", path=path).startswith("1\tfirst café\n2\tsecond\n3\tthird")
    assert agent.text("files_grep", pattern="café$", path=path).split("\n")[0] == f"{path}:1:first café"
    diff = agent.text("files_edit", path=path, old="café\nsecond", new="café\n2nd\nand more")
    note = "\n[Not UTF-8: shown as cp1252, which is a guess]" if way == "cp1252" else ""
    assert diff == f"Edited {path}.\n@@ -1,3 +1,4 @@\n first café\n-second\n+2nd\n+and more\n third{note}"
    assert agent.get(path) == SAVED_AS[way]("first café\n2nd\nand more\nthird\n")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Überprüfen Sie die Größe, 5 €"),
        ("cp1250", "Zażółć gęślą jaźń, proszę pana."),
        ("cp1254", "Müşteri adı: Şükrü Yılmaz"),  # noqa: RUF001
        ("cp1251", "Привет, как дела?"),
        ("gbk", "你好。这是一个中文文件。"),
        ("shift_jis", "これは日本語の表です。"),
        ("utf-16-le", "Привет, как дела?"),
    ],
)
def test_a_file_in_any_language_is_read_and_keeps_its_encoding_through_an_edit(agent, encoding, words):
    path = agent.put(f"languages/{encoding}.txt", f"{words}\r\nname = old\r\n".encode(encoding))
    assert agent.text("files_read", path=path).startswith(f"1\t{words}\n2\tname = old")
    agent.text("files_edit", path=path, old="old", new=words[:3])
    assert agent.get(path) == f"{words}\r\nname = {words[:3]}\r\n".encode(encoding)


def test_mixed_line_ends_and_stray_bytes_survive_an_edit(agent):
    agent.put("mixed", "é é é\r\nb\nc\r\nd\n".encode() + b"\xff")
    agent.text("files_edit", path="mixed", old="é\r\nb\r\nc\r\nd", new="é\nB\nc\nd")
    assert agent.get("mixed") == "é é é\r\nB\nc\r\nd\n".encode() + b"\xff"


def test_new_text_is_never_encoded_from_a_guess(agent):
    original = "Привет, как дела? Это обычный русский текст.\nname = old\n".encode("cp1251")
    agent.put("legacy", original)
    assert "Привет" in agent.text("files_read", path="legacy")
    assert 'encoding="cp1251"' in agent.failure("files_edit", path="legacy", old="old", new="жук")
    assert "not UTF-8" in agent.failure("files_write", path="legacy", content="жук", append=True)
    assert "cannot hold the character 日 (U+65E5)" in agent.failure(
        "files_edit", path="legacy", old="old", new="日本", encoding="cp1251"
    )
    assert agent.get("legacy") == original
    agent.text("files_edit", path="legacy", old="old", new="жук", encoding="cp1251")
    assert agent.get("legacy") == original.replace(b"old", "жук".encode("cp1251"))


def test_an_edit_is_literal_and_refuses_what_is_ambiguous_or_only_near(agent):
    original = b"x = 1\ny = 2\n\tx = 1\ndef total(items):\n    return sum(items)\n"
    agent.put("e.py", original)
    assert "2 times, at lines 1, 3" in agent.failure("files_edit", path="e.py", old="x = 1", new="z")
    near = agent.failure("files_edit", path="e.py", old="def total(item):\n    return sum(item)", new="z")
    assert "4\tdef total(items):\n5\t    return sum(items)" in near
    assert "white space" in agent.failure(
        "files_edit", path="e.py", old="def total(items):\n\treturn sum(items)", new=""
    )
    assert "empty" in agent.failure("files_edit", path="e.py", old="", new="z")
    assert agent.get("e.py") == original
    assert "in 2 places" in agent.text("files_edit", path="e.py", old="x = 1", new=r"$& \1 \g<0> \n", all=True)
    assert agent.get("e.py") == original.replace(b"x = 1", rb"$& \1 \g<0> \n")


def test_several_edits_are_made_in_order_and_all_or_none(agent):
    original = b"a = 1\r\nb = 2\r\nb += a\r\n"
    agent.put("several.py", original)
    edits = [{"old": "a = 1", "new": "a = 5"}, {"old": "b", "new": "c", "all": True}, {"old": "5\nc", "new": "6\nc"}]
    refusal = agent.failure("files_edit", path="several.py", edits=[*edits, {"old": "b = 2", "new": ""}])
    assert refusal.startswith("Edit 4 of 4 failed, so none was made.")
    assert "either" in agent.failure("files_edit", path="several.py", old="a", new="z", edits=edits)
    assert "To delete text" in agent.failure("files_edit", path="several.py", old="a = 1")
    assert '"new" is a required' in agent.failure("files_edit", path="several.py", edits=[{"old": "a = 1"}])
    assert agent.get("several.py") == original
    diff = agent.text("files_edit", path="several.py", edits=edits)
    assert diff.endswith("in 4 places.\n@@ -1,3 +1,3 @@\n-a = 1\n-b = 2\n-b += a\n+a = 6\n+c = 2\n+c += a")
    assert agent.get("several.py") == b"a = 6\r\nc = 2\r\nc += a\r\n"


def test_grep_looks_inside_documents_and_names_what_it_could_not_search(agent):
    agent.put("inside/a.pdf", web.pdf("First", "The needle")), agent.put("inside/z.txt", b"needle")
    agent.put("inside/broken.pdf", b"%PDF-1.4"), agent.put("inside/data.bin", bytes(range(256)))
    unreadable = "[Could not read 1 file: inside/broken.pdf. Read one to see why]"
    assert agent.text("files_grep", pattern="needle", path="inside").split("\n") == [
        *("inside/z.txt:1:needle", "inside/a.pdf:4:The needle", unreadable)
    ]
    assert agent.text("files_grep", pattern="thread", path="inside").split("\n") == [
        *("No line matches.", unreadable, "[Passed over 1 binary file: inside/data.bin]")
    ]


def test_differences_that_do_not_show_are_bridged_or_named(agent):
    agent.put("unseen", "cafe\u0301 one\nprice\u00a0two\0\n".encode())
    agent.text("files_edit", path="unseen", old="café one", new="tea")
    assert "do not show: U+0000, U+00A0" in agent.failure("files_edit", path="unseen", old="price two", new="")
    assert agent.get("unseen") == "tea\nprice\u00a0two\0\n".encode()


def test_parallel_edits_are_all_kept(agent):
    agent.put("many", "".join(f"<{n}>\n" for n in range(30)).encode())
    for request in [agent.mcp.start_call("files_edit", path="many", old=f"<{n}>", new=f"[{n}]") for n in range(30)]:
        assert not agent.mcp.result_of(request).get("isError")
    assert agent.get("many").decode() == "".join(f"[{n}]\n" for n in range(30))


@pytest.mark.slow
def test_two_gateways_that_edit_one_file_keep_every_edit_and_leave_nothing_beside_it(site, backend):
    file = site.write("work/many", "".join(f"<{n}>\n" for n in range(200)))
    clients = [Agent(backend.launch(site, "--workspace-dir", file.parent), "default").mcp for _ in range(2)]
    for client in clients:
        client.text("files_read", path="many")
    edits = [
        (client, client.start_call("files_edit", path="many", old=f"<{n}>", new=f"[{n}]"))
        for n, client in enumerate(clients * 100)
    ]
    assert not any(client.result_of(request).get("isError") for client, request in edits)
    assert file.read_text() == "".join(f"[{n}]\n" for n in range(200))
    assert list(file.parent.iterdir()) == [file]


def test_modes_and_links_are_kept(agent):
    agent.sh("mkdir kept; cd kept; echo a > run.sh; chmod 751 run.sh; ln -s run.sh soft; echo a > one; ln one two")
    agent.text("files_edit", path="kept/soft", old="a", new="b")
    agent.text("files_edit", path="kept/one", old="a", new="longer")
    listing = agent.sh("cd kept; stat -c '%a %F' run.sh soft; cat run.sh two; ls -A; chmod 444 one")
    assert listing.split("\n") == [
        "751 regular file",
        "777 symbolic link",
        "b",
        "longer",
        "one",
        "run.sh",
        "soft",
        "two",
    ]
    assert "read-only" in agent.failure("files_write", path="kept/one", content="")


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_content(agent):
    agent.put("crash/whole", b"old")
    agent.text("files_read", path="crash/whole")
    killer = """
import os, psutil
[server] = [each for each in psutil.process_iter() if "toolscore_servers.files" in each.cmdline()]
print("watching", flush=True)
while len(os.listdir("crash")) < 2: pass
server.kill()"""
    agent.put("killer.py", killer.encode())
    job = agent.job("python killer.py", until="watching")
    result = agent.call("files_write", path="crash/whole", content="new" * 8_000_000)
    agent.text("shell_read", job=job, timeout=60)
    assert agent.get("crash/whole") in ([b"old"] if result.get("isError") else []) + [b"new" * 8_000_000]


def test_nothing_is_moved_copied_or_deleted_over_unless_asked(agent):
    agent.put("m/a", b"a"), agent.put("m/b", b"b"), agent.put("m/d/c", b"c")
    for tool in ("files_move", "files_copy"):
        assert "already exists" in agent.failure(tool, source="m/a", destination="m/b")
        assert "inside the other" in agent.failure(tool, source="m/d", destination="m/d/e")
        assert "inside the other" in agent.failure(tool, source="m/d", destination="m", overwrite=True)
    assert agent.get("m/b") == b"b"
    agent.text("files_copy", source="m/d", destination="m/new/e")
    assert agent.text("files_copy", source="m/a", destination="m/d") == "Copied m/a to m/d/a."
    agent.text("files_move", source="m/a", destination="m/b", overwrite=True)
    assert "Set recursive" in agent.failure("files_delete", path="m/d")
    assert agent.sh("cd m; grep -r . | sort") == "b:a\nd/a:a\nd/c:c\nnew/e/c:c"
    assert "delete it first" in agent.failure("files_move", source="m/new", destination="m/d", overwrite=True)
    agent.text("files_move", source="m/new", destination="m/d/")
    assert agent.sh("cd m; find -type f | sort | xargs") == "./b ./d/a ./d/c ./d/new/e/c"
    agent.text("files_delete", path="m", recursive=True)
    assert "There is no m." in agent.failure("files_list", path="m")
    assert "itself" in agent.failure("files_delete", path=".", recursive=True)


def test_huge_files_and_lines_are_streamed_in_whole_characters(agent):
    assert "too large" in agent.attempt(
        "seq 500000 > huge.log; truncate -s 2G huge.log; printf '\\nlast\\n' >> huge.log"
    )
    shown = agent.text("files_read", path="huge.log", offset=400_000, limit=20).split("\n")
    assert shown[:20] == [f"{n}\t{n}" for n in range(400_000, 400_020)]
    assert "cannot be undone" in agent.attempt("rm huge.log")
    agent.sh("""python -c 'print("x" + "é" * 25_000_000 + "END\\nnext")' > long""")
    first, second = agent.text("files_read", path="long").split("\n")
    assert first == "1\tx" + "é" * 1999 + " [cut at 2,000 of 25,000,004 characters: offset=1, limit=1, column=2001]"
    assert second == "2\tnext"
    assert agent.text("files_read", path="long", limit=1, column=524_280).startswith("1\t" + "é" * 30_000 + " [cut")
    assert agent.text("files_read", path="long", limit=1, column=25_000_001).startswith("1\téEND\n")
    assert agent.text("files_grep", pattern="END", path="long").endswith("éEND [cut]")
    peak = agent.sh("rm long; grep VmHWM /proc/$(pgrep -f 'toolscore_servers[.]files')/status").split()[1]
    assert int(peak) < 500_000


def test_a_long_file_comes_in_pages_that_join_up(agent):
    agent.put("pages", "".join(f"{'word ' * 20}{n}\n" for n in range(1, 801)).encode())
    numbers, offset = [], 1
    while offset:
        *lines, last = (page := agent.text("files_read", path="pages", offset=offset)).split("\n")
        offset = int(last.partition("offset=")[2][:-1] or 0)
        numbers += [int(line.split()[-1]) for line in (lines if offset else [*lines, last])]
        assert len(page) < 31_000
    assert numbers == list(range(1, 801))


def test_searches_respect_ignore_files_and_say_so(agent):
    files = ["src/a.py", "src/deep/b.ts", "src/gen/c.py", "node_modules/x/d.py", "build/e.py", "f.log", "keep.log"]
    for name in files:
        agent.put(f"tree/{name}", b"1\nneedle\n3\n")
    agent.put("tree/.gitignore", "\ufeffbuild/\r\n*.log\r\n!keep.log\r\n".encode())
    agent.put("tree/src/.ignore", b"/gen")
    found = agent.text("files_grep", pattern="(?i)NEEDLE", path="tree").split("\n")
    assert found[:3] == ["tree/keep.log:2:needle", "tree/src/a.py:2:needle", "tree/src/deep/b.ts:2:needle"]
    ignored = "build, f.log, node_modules, src/gen"
    assert found[3:] == [f"[Passed over 4 ignored paths: {ignored}. Set ignored to include them]"]
    assert agent.text("files_grep", pattern="needle", path="tree", ignored=True).count("needle") == len(files)
    assert agent.text("files_grep", pattern="needle", path="tree/build", context=1).split("\n") == [
        *("tree/build/e.py-1-1", "tree/build/e.py:2:needle", "tree/build/e.py-3-3")
    ]
    assert agent.text("files_glob", pattern="tree/src/**/*.{py,ts}").startswith("tree/src/a.py\ntree/src/deep/b.ts\n[")
    assert agent.text("files_glob", pattern="*.py", path="tree").startswith("tree/src/a.py\n[")
    assert "node_modules/ (ignored)\nsrc/\n  .ignore (4 bytes)\n  a.py (11 bytes)\n  deep/\n" in agent.text(
        "files_list", path="tree"
    )
    assert "not a regular expression" in agent.failure("files_grep", pattern="total(")


def test_many_results_are_capped_and_paged(agent):
    agent.sh("mkdir lots; cd lots; seq -w 250 | xargs touch")
    for tool, arguments in (("files_glob", {"pattern": "*"}), ("files_list", {})):
        assert agent.text(tool, path="lots", **arguments).endswith("go on with offset=200, or narrow it]")
        assert len(agent.text(tool, path="lots", offset=200, **arguments).split("\n")) == 50


@pytest.mark.slow
def test_a_pathological_pattern_meets_a_deadline_and_holds_up_nothing(agent):
    agent.put("slow", b"a" * 2000 + b"b")
    request = agent.mcp.start_call("files_grep", pattern=r"(a|aa)+$", path="slow")
    assert agent.text("files_read", path="slow", column=2001) == "1\tb"
    assert not [each for each in agent.mcp.inbox if each.get("id") == request]
    assert "deadline of 10 s" in text_of(agent.mcp.result_of(request))


@pytest.mark.slow
def test_no_path_leads_out_and_nothing_hangs(agent):
    agent.sh("ln -s /etc out; ln -s /tmp/planted dangling; ln -s loop loop; mkfifo pipe")
    for path in ("../etc/passwd", "/etc/passwd", "out/passwd", "dangling", "~/notes"):
        for tool, arguments in (("files_read", {}), ("files_write", {"content": ""}), ("files_grep", {"pattern": "."})):
            assert "outside the workspace" in agent.failure(tool, path=path, **arguments)
        assert "outside the workspace" in agent.failure("files_copy", source=path, destination="stolen")
    assert "outside the workspace" in agent.failure("files_move", source="pipe", destination="out/x")
    assert agent.text("files_grep", pattern="^(root|sandbox):").startswith("No line matches.")
    for tool, arguments in (
        ("files_read", {}),
        ("files_edit", {"old": "a", "new": "b"}),
        ("files_grep", {"pattern": "."}),
    ):
        assert "is a pipe" in agent.failure(tool, path="pipe", **arguments)
    assert "not a regular file" in agent.failure("files_write", path="pipe", content="")
    assert "is a pipe" in agent.failure("files_copy", source="pipe", destination="other")
    assert "symbolic links" in agent.failure("files_read", path="loop")
    assert "NUL" in agent.failure("files_read", path="a\0b")
    assert agent.text("files_delete", path="out") == "Deleted out."


def test_a_name_from_a_mac_is_found_as_it_is_typed(agent):
    stored = agent.put(unicodedata.normalize("NFD", "résumés/café.txt"), b"found")
    assert agent.text("files_read", path="résumés/café.txt") == "1\tfound"
    assert agent.text("files_glob", pattern="café.*").startswith(stored)
    agent.sh("printf x > $'bad\\xff'")
    assert "bad?" in agent.text("files_list", depth=1)


def test_pictures_are_shown_within_bounds(agent):
    Image.effect_noise((3000, 2000), 90).convert("RGB").save(large := io.BytesIO(), "BMP")
    result = agent.call("files_read", path=agent.put("large.bmp", large.getvalue()))
    shown = Image.open(io.BytesIO(base64.b64decode(result["content"][1]["data"])))
    assert text_of(result) == f"large.bmp: 3000x2000, shown at {shown.width}x{shown.height}"
    assert len(result["content"][1]["data"]) < 1_000_000
    Image.new("RGB", (4, 3)).save(small := io.BytesIO(), "PNG")
    block = agent.call("files_read", path=agent.put("small.PNG", small.getvalue()))["content"][1]
    assert (block["mimeType"], base64.b64decode(block["data"])) == ("image/png", small.getvalue())
    assert "damaged" in agent.failure("files_read", path=agent.put("cut.png", small.getvalue()[:45]))


def test_documents_are_read_as_text(agent):
    word = docx.Document()
    word.add_heading("Plan")
    word.add_paragraph("Ship in März.")
    word.save(saved := io.BytesIO())
    assert agent.text("files_read", path=agent.put("a.docx", saved.getvalue())) == "1\t# Plan\n2\t\n3\tShip in März."
    assert agent.text("files_read", path=agent.put("download", saved.getvalue())).endswith("Ship in März.")

    book = openpyxl.Workbook()
    book.active.append(["city", "n"]), book.active.append(["Oslo", 3]), book.create_sheet("Empty")
    book.save(saved := io.BytesIO())
    sheets = agent.text("files_read", path=agent.put("a.xlsx", saved.getvalue()))
    assert sheets.startswith("1\t## Sheet Sheet (2 rows, 2 columns)\n2\tcity\tn\n3\tOslo\t3\n4\t## Sheet Empty")

    pdf = web.pdf("Hello PDF")
    assert agent.text("files_read", path=agent.put("a.pdf", pdf)) == "1\t## Page 1 of 1\n2\tHello PDF"
    assert agent.text("files_read", path="a.pdf", offset=-1) == "2\tHello PDF"

    outputs = [{"output_type": "stream", "text": ["2\n"]}, {"data": {"image/png": "AAAA" * 9999}}]
    notebook = {"cells": [{"cell_type": "code", "source": ["print(1 + 1)"], "outputs": outputs}]}
    cells = agent.text("files_read", path=agent.put("a.ipynb", json.dumps(notebook).encode("utf-8-sig")))
    assert cells == "1\t## Cell 1 (code)\n2\tprint(1 + 1)\n3\t### Output\n4\t2\n5\t### Output\n6\t[picture]"
    for name in ("bad.pdf", "bad.docx", "bad.xlsx", "bad.ipynb"):
        assert "damaged" in agent.failure("files_read", path=agent.put(name, b"not one"))


@pytest.mark.parametrize(
    ("saved", "typed"),
    [
        ("1\xa0200\u202f€", "1 200 €"),
        ("Kündi\xadgung", "Kündigung"),
        ("Cafe\u0301", "Café"),
        ("of\ufb01ce", "office"),
    ],
)
def test_grep_finds_text_as_a_person_would_type_it(agent, saved, typed):
    agent.put("typed.txt", f"first\n{saved}\n".encode())
    assert agent.text("files_grep", pattern=typed, path="typed.txt") == f"typed.txt:2:{saved}"


def test_grep_finds_a_phrase_across_a_documents_emphasis(agent):
    paragraph = (document := docx.Document()).add_paragraph("within ")
    paragraph.add_run("thirty").bold = True
    paragraph.add_run(" days, 2*3")
    document.save(saved := io.BytesIO())
    agent.put("terms.docx", saved.getvalue())
    found = agent.text("files_grep", pattern="within thirty days", path="terms.docx")
    assert found == "terms.docx:1:within **thirty** days, 2*3"
    assert agent.text("files_grep", pattern="23", path="terms.docx") == "No line matches."


def test_a_glob_says_what_it_missed_by_case_and_when_it_fits_nothing(agent):
    agent.put("case/NOTE.TXT", b"word\n")
    assert "passed over 1 path: NOTE.TXT" in agent.text("files_glob", pattern="*.txt", path="case")
    said = agent.text("files_grep", pattern="word", glob="*.txt", path="case")
    assert "[No file's name fits *.txt]" in said
    assert "NOTE.TXT" in said


def test_appended_text_gets_the_files_line_ends_and_says_when_it_continues_a_line(agent):
    agent.put("rows.csv", b"a\r\nb")
    assert "continues that line" in agent.text("files_write", path="rows.csv", content="c\n", append=True)
    assert agent.text("files_write", path="rows.csv", content="d\n", append=True) == "Appended 3 bytes to rows.csv."
    assert agent.get("rows.csv") == b"a\r\nbc\r\nd\r\n"


@pytest.mark.parametrize(
    ("name", "data", "encoding", "said"),
    [
        ("a.txt", "Łódź\n".encode(), "cp1250", "is not in cp1250"),
        ("a.txt", "Łódź, Świętokrzyska\n".encode("cp1250"), "utf-8", "is not in utf-8"),
        ("a.bin", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "", "not a text file"),
        ("a.pdf", b"%PDF-1.4\n", "", "not a text file"),
    ],
)
def test_an_append_that_would_damage_the_file_is_refused(agent, name, data, encoding, said):
    agent.put(name, data)
    assert said in agent.failure("files_write", path=name, content="ż\n", append=True, encoding=encoding)
    assert agent.get(name) == data
