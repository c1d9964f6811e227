"""A PostgreSQL server of the tests' own, which can be stopped and frozen."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg

from tests.support.externals import postgres_programs
from tests.support.site import eventually
from tests.support.web import free_port

PASSWORD = "the-databases-password"
NOBODY = 65534


class Postgres:
    def __init__(self, host="127.0.0.1", port=None):
        self.host, self.port, self._numbers = host, port or free_port(), itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="toolscore-postgres-"))
        (self._folder / "password").write_text(PASSWORD)
        self._as_user = {"cwd": self._folder}
        if os.geteuid() == 0:  # which it refuses to run as
            os.chown(self._folder, NOBODY, NOBODY)
            self._as_user |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        options = ["--username=toolscore", "--pwfile=password", "--auth=password", "--encoding=UTF8", "--no-sync"]
        initdb = [postgres_programs() / "initdb", *options, "--locale=C", "data"]
        subprocess.run(initdb, stdout=subprocess.DEVNULL, check=True, **self._as_user)
        with (self._folder / "data" / "pg_hba.conf").open("a") as rules:
            rules.write("host all all all password\n")
        self.start()

    def start(self):
        settings = ["-h", self.host, "-p", str(self.port), "-k", "", "-F"]
        self.process = subprocess.Popen(
            [postgres_programs() / "postgres", "-D", "data", *settings], stderr=subprocess.DEVNULL, **self._as_user
        )
        eventually(self._answers)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, name):
        return f"postgresql://toolscore:{PASSWORD}@{self.host}:{self.port}/{name}"

    def new_database(self, template="template0", *, name=None, options=""):
        """Its URL."""
        name = name or f"database_{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} {options}")
        return self.url(name)

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def frozen(self):
        """Connections stay open, and get no answer."""
        (leader := psutil.Process(self.process.pid)).suspend()
        family = leader.children()
        try:
            for each in family:
                each.suspend()
            yield
        finally:
            for each in (*family, leader):
                each.resume()

    def _answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True
        return False
