"""What a caller is told when it gets the name of a tool or an argument wrong."""

import pytest

from tests.support.site import Site, puppet
from tests.support.wire import RpcFailure


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("suggestions"))
    site.manifest({name: {"builtin": name} for name in ("shell", "files", "registry")}, sandbox={"spares": 0})
    try:
        yield site.launch()
    finally:
        site.close()


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("shell_run", {"cmd": "ls"}, 'Did you mean "command"?'),
        ("shell_run", {"script": "ls"}, 'Did you mean "command"?'),
        ("shell_run", {"command": "ls", "timeout_s": 5}, 'Did you mean "timeout"?'),
        ("shell_run", {"cmd": "ls", "timout": 5}, 'Did you mean "command" for "cmd", and "timeout" for "timout"?'),
        ("files_read", {"filename": "a"}, 'Did you mean "path"?'),
        ("files_move", {"src": "a", "to": "b"}, 'Did you mean "source" for "src", and "destination" for "to"?'),
        ("files_edit", {"path": "a", "old_string": "b"}, 'Did you mean "old"?'),
    ],
)
def test_an_unknown_argument_is_matched_with_the_one_that_is_missing(gateway, tool, arguments, said):
    assert said in gateway.connect().failure(tool, **arguments)


def test_a_wrong_key_inside_an_argument_is_told_that_arguments_keys(gateway):
    said = gateway.connect().failure("files_edit", path="a", edits=[{"oldText": "a", "newText": "b"}])
    assert '"old" is a required property' in said
    assert "encoding" not in said


@pytest.mark.parametrize("arguments", [{"command": "ls", "cmd": "ls"}, {"timout": 5}])
def test_a_far_fetched_argument_is_not_suggested(gateway, arguments):
    said = gateway.connect().failure("shell_run", **arguments)
    assert not any(f'mean "{name}"' in said for name in ("cwd", "command"))


@pytest.mark.parametrize(
    ("route", "name", "said"),
    [
        ("/mcp/registry", "registry_call", 'Did you mean "call"?'),
        ("/mcp/files", "read_file", 'Did you mean "read"?'),
        ("/mcp", "mcp__toolscore__shell_run", 'Did you mean "shell_run"?'),
        ("/mcp", "files.read", 'Did you mean "files_read"?'),
        ("/mcp", "files_read_file", 'Did you mean "files_read"?'),
        ("/mcp", "shell_exec", "The names that begin with shell_ are: shell_run, shell_read,"),
        ("/mcp", "read_file", 'Did you mean "files_read"?'),
        ("/mcp", "Bash", 'Did you mean "shell_run"?'),
        ("/mcp/registry", "uncle_bill", "List the tools"),
    ],
)
def test_an_unknown_tool_is_matched_by_its_own_name_and_not_by_its_prefix(gateway, route, name, said):
    with pytest.raises(RpcFailure) as caught:
        gateway.connect(route=route).call(name)
    assert said in str(caught.value)


def test_a_reading_tool_is_not_suggested_for_a_write_and_every_allowed_value_is_listed(site):
    schema = {"type": "object", "properties": {"method": {"enum": ["GET", "POST", "PUT", "DELETE"]}}}
    tools = [{"name": f"{verb}_text_file_contents", "inputSchema": schema} for verb in ("get", "modify")]
    site.manifest({"p": puppet("--tools", site.write("tools.json", tools))})
    client = site.launch().connect()
    with pytest.raises(RpcFailure, match='Did you mean "p_modify_text_file_contents"'):
        client.call("p_set_text_file_contents")
    assert '"PUT", "DELETE"' in client.failure("p_get_text_file_contents", method="get")
