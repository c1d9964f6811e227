"""Sign-in, and each agent's own credentials."""

import json
import time
from dataclasses import dataclass

from benchmarks.credentials import call_tool
from benchmarks.faults.work.base import Breach, Refused, Setting, Work, expect, succeeded
from tests.support.people import LINK, Person
from tests.support.sign_in import OAuthClient

GRANTS = 4
REVOCATION_SECONDS = 2.0  # "about a second", in docs/reference/sign-in.md


def _new_people(work: Work, number: int) -> list[Person]:
    people = [Person(work.gateway, f"{work.name.replace('-', '')}{index}") for index in range(number)]
    for each in people:
        each.set_secret(version=0)
        work.setting.secrets.add(each.key)
    return people


def _owner_named(work: Work, key: str, tool: str) -> str | None:
    """Whose credential the server got. None if the caller was sent a link, to give one."""
    said, has_failed = call_tool(work.gateway, key, tool)
    if not has_failed:
        return json.loads(said)["owner"]
    if not LINK.search(said):
        raise Refused(said)
    return None


@dataclass
class Grant:
    """One person's consent, with the latest tokens that it gave."""

    person: Person
    tokens: dict
    revoked_at: float = 0.0


class SignIn(Work):
    """An acknowledged code or token must work, as its own person. A revoked one must not.

    A grant leaves the model while a request changes it, and returns only with the answer.
    """

    name = "sign-in"
    pause = 0.05

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._people = _new_people(self, 2)
        url = self.gateway.url
        self._client = OAuthClient(self.gateway, url=url, redirect=f"{url}/never-visited")
        self._code: tuple[Person, str] | None = None
        self._live: list[Grant] = []
        self._just_revoked: list[Grant] = []
        self._revoked: list[Grant] = []

    def step(self) -> None:
        self._redeem()
        person = self.dice.choice(self._people)
        self._code = person, self._client.code(person.key)  # for the next step, which may follow a kill
        self.setting.secrets.add(self._code[1])
        if self._live:
            grant = self._live.pop(self.dice.randrange(len(self._live)))
            self._accept(grant.person, self._client.refresh(grant.tokens), "refreshes")
        if len(self._live) > GRANTS:
            grant = self._live.pop(0)
            token = grant.tokens[self.dice.choice(("access_token", "refresh_token"))]
            succeeded(self._client.post("/oauth/revoke", token=token))
            self._just_revoked.append(Grant(grant.person, grant.tokens, time.monotonic()))
            self.count("revocations")
        self._check_revoked(before=time.monotonic() - REVOCATION_SECONDS)

    def verify(self) -> None:
        for grant in list(self._live):
            self._check_live(grant)
            self.count("tokens that worked after a fault")
        self._check_revoked(before=time.monotonic() - (REVOCATION_SECONDS if self.was_disk_full() else 0))

    def finish(self) -> None:
        self._redeem()
        for each in self._people:  # so that the same processes run whenever they are counted
            _owner_named(self, each.key, "notes_whoami")
        for grant in self.dice.sample(self._revoked, min(len(self._revoked), 500)):
            self._check_refused(grant)

    def _redeem(self) -> None:
        if self._code:
            (person, code), self._code = self._code, None
            self._accept(person, self._client.redeem(code), "codes")

    def _accept(self, person: Person, answer, label: str) -> None:
        if answer.status_code == 400:
            raise Breach(f"one of the acknowledged {label} was refused: {answer.text}")
        tokens = succeeded(answer).json()
        self.setting.secrets |= {tokens["access_token"], tokens["refresh_token"]}
        self._live.append(grant := Grant(person, tokens))
        self.count(label)
        self._check_live(grant)

    def _check_live(self, grant: Grant) -> None:
        if self._status(grant) == 401:
            self._live.remove(grant)
            raise Breach("an acknowledged access token was refused")
        owner = _owner_named(self, grant.tokens["access_token"], "notes_whoami")
        expect(owner, f"{grant.person.name} 0", "the person behind a token")

    def _check_revoked(self, before: float) -> None:
        while self._just_revoked and self._just_revoked[0].revoked_at < before:
            self._revoked.append(grant := self._just_revoked.pop(0))
            self._check_refused(grant)

    def _check_refused(self, grant: Grant) -> None:
        statuses = self._status(grant), self._client.refresh(grant.tokens).status_code
        if statuses != (401, 400):
            raise (Refused if min(statuses) > 200 else Breach)(f"revoked tokens got {statuses}")
        self.count("revoked tokens refused")

    def _status(self, grant: Grant) -> int:
        """Of a request that needs nothing but a good token."""
        return self._client.list_tools(grant.tokens, "/mcp/memory").status_code


class Credentials(Work):
    """Every answer must name the caller's own current credential, whether that is a secret or an OAuth login."""

    name = "credentials"
    pause = 0.1

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._people = _new_people(self, 3)
        # What each one's secret may be. There are two values while a change has not been acknowledged.
        self._possible: dict[str, set[str | None]] = {each.name: {f"{each.name} 0"} for each in self._people}
        self._may_need_login = set(self._people)
        self._version = 0

    def step(self) -> None:
        person, chance = self.dice.choice(self._people), self.dice.random()
        if chance < 0.5:
            self._version += 1
            self._change(person, f"{person.name} {self._version}", lambda: person.set_secret(version=self._version))
        elif chance < 0.6 and None not in self._possible[person.name]:
            self._change(person, None, lambda: succeeded(person.api("DELETE", "secrets/notes")))
        for each in self._people:
            self._check_secret(each)
        # The server repeats the secret in its answer, in its log and in a notification.
        expect("token-of-" in call_tool(self.gateway, person.key, "notes_quote")[0], False, "a secret was shown")
        self._check_login(person, must_refresh=self.dice.random() < 0.05)

    def verify(self) -> None:
        for each in self._people:
            self._check_secret(each)

    def finish(self) -> None:
        for each in self._people:
            self._change(each, f"{each.name} 0", lambda each=each: each.set_secret(version=0))
            self._check_secret(each)
            self._check_login(each)
        expect(self.gateway.personal_remote.crossed_sessions, 0, "requests in another person's session")

    def _change(self, person: Person, owner: str | None, send) -> None:
        self._possible[person.name].add(owner)
        send()
        self._possible[person.name] = {owner}
        self.count("secrets changed" if owner else "secrets removed")

    def _check_secret(self, person: Person) -> None:
        owner, possible = _owner_named(self, person.key, "notes_whoami"), self._possible[person.name]
        self._possible[person.name] = {owner}
        if owner not in possible:
            raise Breach(f"a call of {person.name} ran as {owner}, and not as one of {possible}")
        self.count("answers checked")

    def _check_login(self, person: Person, *, must_refresh: bool = False) -> None:
        """A fault in the middle of a refresh can lose the new token, and the person must then log in again."""
        provider, may_need_login = self.gateway.provider, person in self._may_need_login
        self.setting.secrets |= set(provider.owners)
        if must_refresh:
            provider.owners = {token: name for token, name in provider.owners.items() if name != person.name}
        self._may_need_login.add(person)
        owner = _owner_named(self, person.key, "drive_whoami")
        if owner is None and (may_need_login or self.was_disk_full()):
            person.log_in("drive")
            self.count("logins")
            owner = _owner_named(self, person.key, "drive_whoami")
        expect(owner, person.name, "the owner of a login")
        if not self.was_disk_full():
            self._may_need_login.discard(person)
        self.count("answers checked")
        self.count("refreshes", must_refresh)
