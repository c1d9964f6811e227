"""Checking that this process has the same secret key as the other users of a shared database."""

from toolscore.common.errors import Failure
from toolscore.common.sql.engine import Engine
from toolscore.store.cipher import Cipher, derive_key
from toolscore.store.home import ADMIN_TOKEN, AGENT_KEY, SECRET_KEY, Home
from toolscore.store.replicas import read_replicas
from toolscore.store.tables import additions, secrets

KEYS = (SECRET_KEY, AGENT_KEY, ADMIN_TOKEN)
_SAMPLE_SIZE = 20


def fingerprints(home: Home) -> str:
    """A fingerprint of each of `KEYS`, by which replicas compare their keys without revealing them."""
    return " ".join(derive_key(home, f"fingerprint of {home.key(name)}").hex()[:16] for name in KEYS)


def check_secret_key(database: Engine, home: Home, *, with_replicas: bool) -> None:
    """Raise `Failure` if stored secrets, or with `with_replicas` the running replicas, have another secret key."""
    with database.reading() as connection:
        sealed = [
            ("secrets", each.name, each.sealed) for each in connection.execute(secrets.select().limit(_SAMPLE_SIZE))
        ]
        for each in connection.execute(additions.select().limit(_SAMPLE_SIZE)):
            sealed.append(("additions", f"{each.label}@{each.agent}", each.sealed))
        theirs = {each.fingerprints.split()[0] for each in read_replicas(connection) if with_replicas}
    if sealed and all(Cipher(home, purpose).unseal(name, value) is None for purpose, name, value in sealed):
        raise Failure(
            f"What the database {database.name} holds was encrypted with another key. Set {SECRET_KEY} to that key. "
            "If it is lost, remove all with `toolscore secrets remove` and `toolscore additions remove`."
        )
    if theirs and fingerprints(home).split()[0] not in theirs:
        raise Failure(f"The replicas on {database.name} have another {SECRET_KEY}. Set it to theirs.")
