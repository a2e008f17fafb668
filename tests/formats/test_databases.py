"""JDBC sources and `publish`, against a real MariaDB."""

import getpass
import json
import subprocess

import pytest

from merchanting import configure, grouping, links
from servers import free_port, program, running

PASSWORD = "p4ss'w&rd;zq"


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("db"), free_port()
    own = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}", "--innodb-log-file-size=8M"]
    subprocess.run(
        [program("mariadb-install-db"), *own, "--auth-root-authentication-method=normal", "--skip-test-db"],
        check=True,
        capture_output=True,
    )

    def sql(text):
        command = [
            program("mariadb"),
            "--no-defaults",
            f"--socket={folder}/s",
            "-uroot",
            "-Nr",
            "--default-character-set=utf8mb4",
        ]
        return subprocess.check_output(command, input=text, text=True).splitlines()

    with running(
        [program("mariadbd"), *own, f"--socket={folder}/s", f"--port={port}", "--bind-address=127.0.0.1"],
        folder / "log",
        port,
    ):
        sql(f"""
            CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop;
            CREATE USER app@'127.0.0.1' IDENTIFIED BY "{PASSWORD}"; GRANT ALL ON shop.* TO app@'127.0.0.1';
            CREATE TABLE merchants (ID BIGINT UNSIGNED, name TEXT, address VARCHAR(99), phone CHAR(20),
                lat DECIMAL(9, 6), lon DOUBLE, is_open TINYINT(1));
            INSERT INTO merchants VALUES
                (18446744073709551615, '福源记饺子馆🥟', '上地路5号', '010-62981234', 40.05, 116.3, 1),
                (2, '福源記餃子', NULL, '62981234', 40.0501, 116.3, 1), (3, '秦味轩', '安宁街1号', NULL, NULL, NULL, 0);
        """)
        yield f"jdbc:mariadb://127.0.0.1:{port}/shop", sql


def test_records_come_from_a_database_and_results_go_back(database, project, monkeypatch):
    url, sql = database
    source = {"path": url, "table": "merchants", "login": "app", "password_env": "SHOP_PASSWORD", "where": "is_open"}
    publish = f'[publish]\nurl = "{url}"\nlogin = "app"\npassword_env = "SHOP_PASSWORD"\n'
    publish += 'tables = ["merchant_links", "merchants"]'
    configure(project, publish, db=source)
    assert "no SHOP_PASSWORD" in project("check", status=2).err
    monkeypatch.setenv("SHOP_PASSWORD", f"{PASSWORD}-wrong")
    told = [project("merchants", status=2)]
    assert "Access denied" in told[-1].err
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    told.append(project("run", status=2))
    assert "did not publish" in told[-1].err
    assert sql("SHOW TABLES FROM shop") == ["merchants"]
    assert grouping(links(project)) == {frozenset(["db:18446744073709551615", "db:2"])}

    configure(project, f'{publish}\nprefix = "sl_"', db=source | {"where": None})
    told.append(project("publish"))
    sql("CREATE INDEX by_id ON shop.sl_merchant_links (id(20))")
    told += [project("run"), project("publish", "runs", "merchant_pairs")]
    assert dict(
        line.split("\t") for line in sql("SELECT concat('db:', id), merchant_id FROM shop.sl_merchant_links")
    ) == links(project)
    assert len(links(project)) == 3
    assert sql("SHOW INDEX FROM shop.sl_merchant_links")
    assert json.loads(sql("SELECT phones FROM shop.sl_merchants WHERE records = 2")[0]) == ["+861062981234"]
    assert sql("SELECT min(started_at) FROM shop.sl_runs") == [
        f"{min(row['started_at'] for row in project.table('runs')):%F %T.%f}"
    ]
    assert len(sql("SHOW TABLES FROM shop")) == 5
    stored = b"".join(path.read_bytes() for path in project.folder.rglob("*") if path.is_file())
    assert PASSWORD not in repr(project.table("runs")) + "".join(each.out + each.err for each in told) + stored.decode(
        "latin-1"
    )


def test_mistakes_are_named_and_a_password_in_the_config_is_not_repeated(database, project, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    source = {"path": database[0], "table": "merchants", "login": "app", "password_env": "SHOP_PASSWORD"}
    for keys, message in (
        ({"table": "nowhere"}, "doesn't exist"),
        ({"name": "nmae"}, "Did you mean 'name'"),
        ({"path": f"jdbc:mysql://127.0.0.1:{free_port()}/shop"}, "Check the URL"),
        ({"path": f"{database[0]}?password=hunter2"}, "holds a password"),
        ({"password": "hunter2"}, "password_env"),
    ):
        configure(project, db=source | keys)
        told = project("merchants", status=2).err
        assert message in told
        assert "hunter2" not in told
