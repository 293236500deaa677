"""A PostgreSQL server for tests, from conda-forge."""

import os
import shutil
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

import psycopg

from batonpass.stack.programs import install
from batonpass.stack.service import free_port

VERSION = "18.6"
IS_ROOT = os.geteuid() == 0


class Postgres:
    def __init__(self, programs, folder):
        self.programs, self.folder, self.port = programs, folder, free_port()
        self.url = f"postgresql://tests@127.0.0.1:{self.port}"

    def run(self, program, *arguments):
        subprocess.run(
            [self.programs / program, "-D", f"{self.folder}/data", *arguments],
            user="nobody" if IS_ROOT else None,  # PostgreSQL refuses to run as root.
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        self.run("pg_ctl", "start", "-w", "-l", f"{self.folder}/log", "-o", options)

    def stop(self):
        self.run("pg_ctl", "stop", "-m", "immediate")

    def new_database(self, like="template1"):
        """An empty one, or a copy of the one at a URL."""
        name = f"test_{uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        return f"{self.url}/{name}"


@asynccontextmanager
async def postgres_server():
    with tempfile.TemporaryDirectory() as folder:
        # Root's own cache is closed to the user that the server then runs as.
        programs = await install("postgresql", VERSION, Path("/var/cache/batonpass-tests") if IS_ROOT else None)
        if IS_ROOT:
            shutil.chown(folder, "nobody")
        server = Postgres(programs, folder)
        server.run("initdb", "--username=tests", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        server.start()
        try:
            yield server
        finally:
            server.stop()
