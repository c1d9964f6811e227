"""Remote servers to which each agent logs in for itself: `"oauth": {"perAgent": true}`."""

import itertools
import json

import pytest

from benchmarks.credentials import Campaign
from tests.support.authority import use_scripted_browser
from tests.support.control import manage
from tests.support.forking import TOOLSCORE
from tests.support.oauth_servers import ProtectedServer
from tests.support.people import LINK, Person, Provider, RemotePersonalServer, query_of
from tests.support.records import admin
from tests.support.site import ALLOW_ALL

NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def gateway(shared_site):
    site = shared_site
    site.provider = provider = Provider(site)
    site.remote, site.scoped = RemotePersonalServer(site, provider), ProtectedServer(site, provider, ("read", "write"))
    site.closed = Provider(site)
    del site.closed.metadata["registration_endpoint"]
    site.registered = RemotePersonalServer(site, site.closed)
    servers = {
        "drive": {"url": site.remote.url, "oauth": {"perAgent": True}},
        "scoped": {"url": site.scoped.url, "oauth": {"perAgent": True}},
        "registered": {
            "url": site.registered.url,
            "oauth": {"perAgent": True, "clientId": "ours", "clientSecret": "s"},
        },
        "unregistered": {"url": RemotePersonalServer(site, site.closed).url, "oauth": {"perAgent": True}},
    }
    site.manifest(servers, agents=ALLOW_ALL)
    return site.launch()


@pytest.fixture
def ann(gateway):
    return Person(gateway, f"ann{next(NUMBERS)}")


@pytest.fixture
def bob(gateway):
    return Person(gateway, f"bob{next(NUMBERS)}")


def is_logged_in(person, server="drive"):
    return person.api("GET", f"credentials/{server}").json()["loggedInAt"] is not None


def test_each_agent_logs_in_and_out_for_itself(gateway, ann, bob):
    provider, client = gateway.site.provider, ann.connect()
    assert LINK.search(client.failure("drive_log_in"))["server"] == "drive"
    assert "Each agent logs in to it for itself." in gateway.site.run("logs", "drive").stdout
    ann.log_in("drive")
    assert client.value("drive_whoami")["owner"] == ann.name
    assert client.text("drive_quote") == "It is [secret]"
    assert "you have not logged in" in bob.connect().failure("drive_log_in")
    bob.log_in("drive")
    assert [each for each in bob.connect().tools() if "only_" in each] == [f"drive_only_{bob.name}"]
    assert ann.api("GET", "secrets").json() == gateway.site.json("secrets", "list", "--agent", ann.name) == []

    assert ann.api("DELETE", "credentials/drive/login").status_code == 204
    assert provider.revoked
    assert LINK.search(client.failure("drive_log_in"))
    assert bob.connect().value("drive_whoami")["owner"] == bob.name
    assert gateway.site.remote.crossed_sessions == 0
    entries = [each for each in gateway.site.json("audit") if each["actor"]["name"] == ann.name]
    assert {each["action"] for each in entries} == {"credential.login", "credential.logout"}
    stored = b"".join(path.read_bytes() for path in gateway.site.home.rglob("*") if path.is_file())
    assert not any(token.encode() in stored for token in provider.owners)


def test_parallel_calls_refresh_once_and_an_ended_login_troubles_only_its_agent(gateway, ann, bob):
    provider, client = gateway.site.provider, ann.connect()
    ann.log_in("drive")
    bob.log_in("drive")
    client.text("drive_whoami")
    provider.expire_access_tokens()
    before = provider.counts.copy()
    calls = [client.start_call("drive_quote") for _ in range(10)]
    assert {client.result_of(each)["content"][0]["text"] for each in calls} == {"It is [secret]"}
    assert provider.counts - before == {"refresh_token": 1}

    provider.end_logins(ann.name)
    assert "Your login has expired" in (said := client.failure("drive_whoami"))
    assert LINK.search(said)
    assert bob.connect().value("drive_whoami")["owner"] == bob.name
    assert (gateway.status("drive")["state"], gateway.status("drive")["error"]) == ("running", None)
    score = next(each for each in admin(gateway, "scores") if each["name"] == "drive_whoami")
    assert score["successRate"] == 1
    ann.log_in("drive")
    assert client.value("drive_whoami")["owner"] == ann.name


def test_a_link_is_refused_to_another_agent(ann, bob):
    tag = LINK.search(ann.connect().failure("drive_log_in"))["tag"]
    for method, route in (("GET", "credentials/drive"), ("POST", "credentials/drive/login")):
        assert bob.api(method, f"{route}?for={tag}").status_code == 403
        assert ann.api(method, f"{route}?for={tag}").status_code == 200
        assert ann.gateway.http.request(method, f"/api/v1/{route}?for={tag}").status_code == 401


def test_a_login_that_another_agent_started_cannot_be_finished(gateway, ann, bob):
    before = gateway.site.provider.counts.copy()
    bob.start_login("drive")
    returned = bob.consent(ann.start_login("drive"))  # Ann has sent him her address at the provider
    refusal = bob.finish_login("drive", returned)
    assert (refusal.status_code, "started by somebody else" in refusal.text) == (403, True)
    assert (is_logged_in(ann), is_logged_in(bob), gateway.site.provider.counts) == (False, False, before)


def test_a_callback_works_once_for_the_latest_login_to_its_own_server(ann):
    earlier, latest = (ann.consent(ann.start_login("drive")) for _ in range(2))
    assert ann.finish_login("drive", earlier).status_code == 403
    assert ann.finish_login("scoped", latest).status_code == 403
    for nonsense in ("", "http://[", latest.replace("state=", "state=x")):
        assert ann.finish_login("drive", nonsense).status_code in (400, 403)
    assert ann.finish_login("drive", latest).status_code == 204
    assert ann.finish_login("drive", latest).status_code == 400
    ann.api("DELETE", "credentials/drive/login")
    assert ann.finish_login("drive", latest).status_code == 403

    moved = ann.consent(ann.start_login("drive")).replace("/callback/drive", "/callback/scoped")
    assert "path must be" in ann.finish_login("drive", moved).text
    state = query_of(url := ann.start_login("drive"))["state"]
    declined = ann.finish_login("drive", f"{query_of(url)['redirect_uri']}?error=access_denied&state={state}")
    assert "access_denied" in declined.text
    assert not is_logged_in(ann)


def test_a_missing_scope_is_added_to_that_agents_next_login(gateway, ann, bob):
    provider, client = gateway.site.provider, ann.connect()
    ann.log_in("scoped")
    assert "Log in again to add that" in client.failure("scoped_write")
    bob.log_in("scoped")
    ann.log_in("scoped")
    assert provider.asked_for[-2:] == [{"read"}, {"read", "write"}]
    assert client.text("scoped_write") == "write"


def test_a_registered_client_has_a_fixed_callback_and_its_secret_goes_to_one_issuer(gateway, ann, bob):
    site = gateway.site
    assert f"{gateway.url}/me/callback/unregistered," in ann.api("POST", "credentials/unregistered/login").text
    ann.log_in("registered")
    assert site.closed.requests[-1]["redirect_uri"] == f"{gateway.url}/me/callback/registered"
    assert ann.connect().value("registered_whoami")["owner"] == ann.name
    for page in site.registered.http.pages.values():
        if isinstance(page, tuple):
            page[2]["authorization_servers"] = [site.provider.url]
    assert "first used with" in bob.api("POST", "credentials/registered/login").text


def test_revoking_an_agent_removes_its_logins(gateway, ann):
    ann.log_in("drive")
    ann.connect().text("drive_whoami")
    manage(gateway, f"agents/{ann.name}", "DELETE")
    assert gateway.site.sql(f"SELECT count(*) FROM secrets WHERE name LIKE '@{ann.name}/%'") == 0
    assert "drive_whoami" not in Person(gateway, ann.name).connect().tools()


@pytest.mark.slow
def test_the_login_command_prints_the_link_and_waits_for_the_login(gateway, ann):
    as_ann = {"TOOLSCORE_URL": gateway.url, "TOOLSCORE_KEY": ann.key, "BROWSER": "true"}
    command = gateway.site.start([*TOOLSCORE, "login", "drive"], as_ann)
    assert ann.api("GET", f"credentials/drive?for={command.says(LINK)['tag']}").status_code == 200
    ann.log_in("drive")
    assert command.finish() == 0
    gateway.site.run("login", "drive", "--logout", env=as_ann)
    assert not is_logged_in(ann)
    assert gateway.site.run("login", "drive", "--logout").stdout == "Logged out of drive.\n"


@pytest.mark.slow
def test_links_and_callbacks_use_the_address_in_sign_in_and_never_a_shared_login(site):
    provider = Provider(site)
    remote = RemotePersonalServer(site, provider)
    use_scripted_browser(site)
    site.manifest({"drive": {"url": remote.url, "oauth": {"authorizationParams": {"user": "everybody"}}}})
    site.run("login", "drive")
    servers = {
        "drive": {"url": remote.url, "oauth": {"perAgent": True}},
        "keyed": {"url": remote.url, "headers": {"X-Key": "${agentSecret:key}"}},
    }
    site.manifest(servers, agents=ALLOW_ALL, signIn={"url": "http://localhost:1"})
    assert "start that first" in site.run("login", "drive", status=1).stderr
    ann = Person(site.launch(), "ann")
    ann.set_secret("key")
    assert "everybody" not in json.dumps((client := ann.connect()).tools())
    assert "needs login" in client.failure("keyed_log_in")
    assert LINK.search(client.failure("drive_log_in"))[0].startswith("http://localhost:1/me#")
    assert query_of(ann.start_login("drive"))["redirect_uri"].startswith("http://localhost:1/me/callback/drive/")


@pytest.mark.slow
@pytest.mark.stores("postgres")
def test_no_credential_is_crossed_through_refreshes_restarts_and_two_replicas(site):
    found = Campaign(site, people=4, seed=1).run(calls=240, restarts=1)
    assert (found["breaches"], found["calls"]) == ([], 240)
    assert min(found["refreshes"], found["secretChanges"], found["restarts"], found["answered"] - 150) > 0
