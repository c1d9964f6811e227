"""Framing, names and manifests, for any input. Seeded in conftest.py."""

import asyncio
import contextlib
import io
import itertools
import json
import re
import struct
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st
from toolscore_servers.files import line_reader
from toolscore_servers.files.edits import Edit, apply_edits

from toolscore.manifest import jsonc
from toolscore.manifest.jsonc_editor import JsonFile
from toolscore.manifest.loader import load
from toolscore.manifest.schema.sandbox import SandboxSettings
from toolscore.manifest.schema.server import server_prefix
from toolscore.manifest.sources import Sources
from toolscore.protocol import framing, headers, messages
from toolscore.registry.names import exposed_names
from toolscore.sandbox.multiplexer import WINDOW_BYTES, FramingError, Multiplexer
from toolscore.upstream.kinds import SERVER_SCHEMA

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3), max_leaves=8
)
objects = st.dictionaries(st.text(), values, max_size=4)
cuts = st.lists(st.integers(0, 400), max_size=8)


def in_pieces(data, places):
    return [data[start:end] for start, end in itertools.pairwise([0, *sorted(places), max([len(data), *places])])]


@given(st.lists(st.binary(max_size=60).map(lambda line: line.replace(b"\n", b""))), cuts, st.integers(1, 60))
def test_lines_are_the_same_however_the_stream_is_cut(lines, places, limit):
    splitter = framing.LineSplitter(limit)
    found = [
        each for piece in in_pieces(b"".join(line + b"\n" for line in lines), places) for each in splitter.feed(piece)
    ]
    assert [None if isinstance(each, framing.OversizedFrame) else each for each in found] == [
        None if len(line) > limit else line for line in lines
    ]


@given(st.lists(objects, max_size=3), cuts, st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_events_survive_any_cut_line_end_and_indentation(documents, places, line_end):
    frames = [json.dumps(each, indent=1, ensure_ascii=False).encode() for each in documents]
    stream = b": comment\n\n".join(map(framing.event, frames)).replace(b"\n", line_end)
    parser = framing.EventParser(10**6)
    assert [json.loads(event.data) for piece in in_pieces(stream, places) for event in parser.feed(piece)] == documents


@given(st.lists(st.text("ab", max_size=3), min_size=2, max_size=20))
def test_the_line_breaks_in_an_event_count_towards_its_limit(lines):
    data = "\n".join(lines).encode()
    (event,) = framing.EventParser(10).feed("".join(f"data: {each}\n" for each in lines).encode() + b"\n")
    assert isinstance(event.data, framing.OversizedFrame) if len(data) > 10 else event.data == data


@given(objects, st.integers() | st.text(), st.booleans())
def test_a_result_is_relayed_whole_on_one_line(result, request_id, escaped):
    sent = json.dumps({"result": result, "id": 1, "jsonrpc": "2.0"}, indent=2, ensure_ascii=escaped).encode()
    line = framing.line(messages.encode_result(request_id, messages.decode(sent).result))
    assert len(line.splitlines()) == 1
    assert json.loads(line) == {"jsonrpc": "2.0", "id": request_id, "result": result}


@given(
    st.binary()
    | st.dictionaries(st.sampled_from(messages.Message.__struct_fields__), values | st.just("2.0")).map(
        lambda each: json.dumps(each).encode()
    )
)
def test_any_frame_is_a_message_or_has_one_of_the_two_specified_errors(frame):
    try:
        outcome = messages.decode(frame).jsonrpc
    except messages.MalformedMessage as error:
        outcome = json.loads(messages.encode_error(error.request_id, error))["error"]["code"]
    assert outcome in ("2.0", -32700, -32600)


@given(st.text() | st.text().map("=?base64?{}?=".format))
def test_any_text_survives_a_header_as_the_sdk_would_write_it(text):
    from mcp.shared.inbound import encode_header_value

    assert headers.encode_value(text).decode() == encode_header_value(text)
    assert headers.decode_value(headers.encode_value(text)) == text


tool_names = st.lists(st.text("ab._ é-", max_size=4) | st.text(max_size=90), unique=True, max_size=12)


@given(st.dictionaries(st.text(min_size=1, max_size=70), tool_names, max_size=4), st.integers(16, 64))
def test_exposed_names_are_valid_distinct_and_independent_of_order(servers, longest):
    accepted = {server_prefix(server): (server, names) for server, names in servers.items()}.values()
    tables = [exposed_names(server, names, longest) for server, names in accepted]
    everything = [name for table in tables for name in table.values()]
    assert len(set(everything)) == len(everything) == sum(len(names) for _, names in accepted)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) and len(name) <= longest for name in everything)
    assert tables == [exposed_names(server, names[::-1], longest) for server, names in accepted]


@given(objects, st.sampled_from([" ", "\r\n", "/* , } */", '// " ]\n', "\t"]))
def test_comments_and_space_change_no_value(document, filler):
    text = filler + json.dumps(document, separators=(f"{filler},{filler}", f"{filler}:{filler}")) + filler
    assert jsonc.parse(text).value == document


@given(st.text('{}[]",:/*\\\n 1aetru-.') | st.text())
def test_any_text_is_parsed_or_refused_with_a_line_that_it_has(text):
    try:
        jsonc.parse(text)
        line = 1
    except jsonc.SyntaxProblem as problem:
        line = problem.line
    assert 1 <= line <= len(text.splitlines()) + 1


@given(objects, st.text(), objects, st.sampled_from([None, 2, "\t"]), st.data())
def test_an_edit_changes_one_member_and_keeps_every_comment(tmp_path_factory, servers, name, entry, indent, data):
    text = json.dumps({"mcpServers": servers, "other": 1}, indent=indent)
    file = JsonFile(tmp_path_factory.getbasetemp() / "absent.json", f"// before\n{text} // after\n")
    file.set(("mcpServers", name), entry)
    expected = {**servers, name: entry}
    assert file.data == {"mcpServers": expected, "other": 1}
    gone = data.draw(st.sampled_from(list(expected)))
    file.remove(("mcpServers", gone))
    del expected[gone]
    assert json.loads(file.text.removeprefix("// before").removesuffix("// after\n")) == {
        "mcpServers": expected,
        "other": 1,
    }


keys = st.sampled_from(
    [*SERVER_SCHEMA.keys(), "serverUrl", "enabled", "disabledTools", "env_vars", "requestOptions", "auth"]
)
entries = st.dictionaries(keys, values | st.text("${}:-/.a\0"), max_size=4)


@given(
    st.sampled_from(["mcpServers", "servers", "context_servers", "mcp_servers", "mcp"]),
    st.sampled_from(["command", "url", "python"]),
    entries,
)
def test_any_entry_is_run_skipped_or_refused_and_never_a_crash(tmp_path_factory, section, kind, entry):
    sources = Sources(inline={section: {"a": {kind: "http://a", **entry}}})
    manifest = load(sources, SERVER_SCHEMA, tmp_path_factory.getbasetemp(), lambda _: None)
    assert bool(manifest.servers) != bool(manifest.problems) or manifest.notes


texts = st.text("${}:-/.a*~\0", max_size=8)


@given(
    st.dictionaries(st.sampled_from(SandboxSettings.keys()), values | texts | st.lists(texts, max_size=2), max_size=2)
)
def test_any_sandbox_section_is_taken_whole_or_not_at_all(tmp_path_factory, section):
    sources = Sources(inline={"mcpServers": {}, "sandbox": section})
    manifest = load(sources, SERVER_SCHEMA, tmp_path_factory.getbasetemp(), lambda _: None)
    assert len(manifest.sandbox.model_fields_set) == (0 if manifest.problems else len(section))


lines = st.lists(st.tuples(st.text("abé日 ", max_size=5), st.sampled_from(["\n", "\r\n"])), min_size=1, max_size=8)


@given(lines, lines, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]), st.text("ab$\\1é", max_size=5))
def test_an_edit_to_a_file_changes_only_what_it_names(before, after, encoding, new):
    head, tail = ("".join(map("".join, each)) for each in (before, after))
    edited, _ = apply_edits(f"{head}<old>{tail}".encode(encoding), [Edit("<old>", new)], None)
    assert edited == f"{head}{new}{tail}".encode(encoding)


@given(lines, st.sampled_from(["utf-8", "utf-16"]), st.integers(0, 8), st.integers(0, 3), st.integers(1, 7))
def test_lines_are_read_alike_wherever_the_chunks_fall(content, encoding, skip, column, chunk):
    with mock.patch.object(line_reader, "_CHUNK", chunk):
        text = line_reader.LineReader.of(io.BytesIO("".join(map("".join, content)).encode(encoding)), None)
        assert [(each.text, each.length) for each in text.lines(skip, column, 3)] == [
            (line[column : column + 3], len(line)) for line, _ in content[skip:]
        ]
        assert text.count_lines() == len(content)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 7), st.sampled_from([b"{}", b"[", b"", b"x" * 300_000]))))
def test_whatever_a_sandbox_sends_is_bounded_or_breaks_the_link(frames):
    async def feed():
        link = Multiplexer(lambda *_: None, is_gateway=True)
        ours = link.open(do="run")
        with contextlib.suppress(FramingError):
            for number, kind, payload in frames:
                link.feed(struct.pack("!IBI", number, kind, len(payload)) + payload)
        link.end({})
        assert len(await ours.read()) <= WINDOW_BYTES + 300_000

    asyncio.run(feed())
