"""A PostgreSQL server of a test's own, on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path

import psycopg

PASSWORD = "hunter2-of-the-tests"
MISSING = "PostgreSQL is not installed: `apt-get install postgresql`, or get it from conda-forge"
# Debian keeps it off the path.
PG_CTL = shutil.which("pg_ctl") or max(glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None)
USER = "nobody" if os.getuid() == 0 else None  # it refuses to run as root


class Postgres:
    def __init__(self, folder, fsync):
        self.folder, self.fsync = folder, fsync
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def control(self, *arguments):
        command = [PG_CTL, "--silent", "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self.folder, user=USER, check=True, timeout=60)

    def start(self):
        where = f"-p {self.port} -h 127.0.0.1 -c unix_socket_directories="
        self.control("start", "--log=log", "-o", f"{where} -c fsync={self.fsync}")

    def stop(self, mode="immediate"):
        """By default it is a crash."""
        self.control("stop", "--mode", mode)

    def url(self, database="postgres"):
        return f"postgresql://plumb:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        self.query(self.url(), f"CREATE DATABASE {(name := 'd' + secrets.token_hex(6))}")
        return self.url(name)

    @staticmethod
    def query(url, sql):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []


@contextmanager
def running_postgres(fsync=False):
    """Only a crash of the whole machine needs `fsync`, and it slows each recovery by seconds."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if USER:
            shutil.chown(folder, USER)
            shutil.chown(Path(folder, "password"), USER)
        server = Postgres(folder, fsync)
        server.control(
            "initdb", "-o", "-N -U plumb -A password --pwfile=password -E UTF8 --no-locale"
        )
        server.start()
        try:
            yield server
        finally:
            server.stop()
