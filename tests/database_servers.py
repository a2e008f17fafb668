"""Real database servers on loopback, each with a database `shop` and a user `app`."""

import getpass
import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pymysql

from servers import free_port, program, running, wait_for

PASSWORD = "p4ss'w&rd;zq密"


@dataclass
class Database:
    kind: str
    url: str
    folder: Path
    connect: object  # as the administrator, with the driver's own conversions

    def sql(self, *statements):
        """The last statement's rows."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def tables(self):
        schema = "public" if self.kind == "postgresql" else "shop"
        found = self.sql(f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{schema}'")
        return sorted(name for (name,) in found)

    def empty(self):
        if self.kind == "postgresql":
            self.sql("DROP SCHEMA public CASCADE", "CREATE SCHEMA public AUTHORIZATION app")
        else:
            self.sql("DROP DATABASE shop", "CREATE DATABASE shop CHARACTER SET utf8mb4")


@contextmanager
def database_server(kind):
    """Its time zone is nine hours ahead of UTC."""
    with tempfile.TemporaryDirectory() as folder:
        start = _postgresql if kind == "postgresql" else _mysql
        with start(kind, Path(folder), free_port()) as database:
            yield database


@contextmanager
def _mysql(kind, folder, port):
    own = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}", "--innodb-log-file-size=8M"]
    if kind == "mariadb":
        server = [program("mariadbd"), *own]
        install = [program("mariadb-install-db"), *own, "--auth-root-authentication-method=normal", "--skip-test-db"]
    else:
        server = [os.environ["SKETCHLAKE_TEST_MYSQLD"], *own, "--mysqlx=OFF"]
        install = [*server, "--initialize-insecure"]
    subprocess.run(install, check=True, capture_output=True)

    def connect(database="shop"):
        return pymysql.connect(unix_socket=f"{folder}/s", user="root", database=database, autocommit=True)

    listening = [f"--socket={folder}/s", f"--port={port}", "--bind-address=127.0.0.1", "--default-time-zone=+09:00"]
    with running([*server, *listening], folder / "log", port):
        wait_for((folder / "s").exists)
        with connect(None) as connection, connection.cursor() as cursor:
            cursor.execute("CREATE DATABASE shop CHARACTER SET utf8mb4")
            cursor.execute("CREATE USER app@'127.0.0.1' IDENTIFIED BY %s", [PASSWORD])
            cursor.execute("GRANT ALL ON shop.* TO app@'127.0.0.1'")
        yield Database(kind, f"jdbc:{kind}://127.0.0.1:{port}/shop", folder, connect)


@contextmanager
def _postgresql(kind, folder, port):
    programs = Path(program("postgres")).resolve().parent
    as_owner = []
    if os.getuid() == 0:  # PostgreSQL does not run as root
        nobody = pwd.getpwnam("nobody")
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        as_owner = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    install = [programs / "initdb", "-U", "admin", "-E", "UTF8", "--no-sync", "--auth-host=scram-sha-256"]
    subprocess.run([*as_owner, *install, "--auth-local=trust", folder / "data"], check=True, capture_output=True)

    def connect(database="shop"):
        return psycopg.connect(host=str(folder), port=port, user="admin", dbname=database, autocommit=True)

    server = [programs / "postgres", "-D", folder / "data", "-p", port, "-k", folder, "-h", "127.0.0.1", "-F"]
    with running([*as_owner, *server, "-c", "timezone=Asia/Tokyo"], folder / "log", port) as process:
        wait_for(lambda: subprocess.run([programs / "pg_isready", "-qh", folder, "-p", str(port)]).returncode == 0)
        with connect("postgres") as connection:
            connection.execute(psycopg.sql.SQL("CREATE USER app PASSWORD {}").format(PASSWORD))
            connection.execute("CREATE DATABASE shop OWNER app")
        try:
            yield Database(kind, f"jdbc:postgresql://127.0.0.1:{port}/shop", folder, connect)
        finally:  # its children have process groups of their own, so it must stop them itself
            process.send_signal(signal.SIGQUIT)
            process.wait()
