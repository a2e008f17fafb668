"""Databases as sources, and `publish`, against real servers. `make test-mysql` runs these against stock MySQL too."""

import gc
import json
import os
import random
import threading
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from database_servers import PASSWORD, database_server
from merchanting import configure, grouping, links
from servers import free_port, wait_for
from sketchlake.config import Login, SourceConfig
from sketchlake.contracts import CONTRACTS
from sketchlake.databases.server import Server
from sketchlake.errors import UserError
from sketchlake.formats import databases
from sketchlake.operations import publish
from sketchlake.sources.opening import open_source
from sketchlake.sources.source import Request

KINDS = ["mysql"] if "SKETCHLAKE_TEST_MYSQLD" in os.environ else ["mariadb", "postgresql"]
LOGIN = {"login": "app", "password_env": "SHOP_PASSWORD"}
PLACES = '[places]\npath = "places.parquet"\nid = "id"\nkeep = {keep}\n'


@pytest.fixture(scope="module", params=KINDS)
def server(request):
    with database_server(request.param) as running:
        yield running


@pytest.fixture
def database(server, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    server.empty()
    if server.kind == "postgresql":
        server.sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO app")
    return server


def toml(**keys):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def opened(database, table, columns, parameters="", **keys):
    config = SourceConfig.model_validate({"path": database.url + parameters, "table": table} | LOGIN | keys)
    return open_source("events", config, Request(columns))


def rows_of(batches, columns):
    return [row for each in batches for row in zip(*(each.columns[name].to_pylist() for name in columns), strict=True)]


def read(database, table, columns, parameters=""):
    return rows_of(opened(database, table, columns, parameters).local_batches(), columns)


def test_every_type_keeps_its_value_whatever_the_zone_of_the_server(database):
    instant = datetime(2026, 3, 1, 20, 0, 0, 123456, UTC)
    cases = [
        ("DATE", "'2026-03-01'", date(2026, 3, 1)),
        ("DECIMAL(9, 6)", "-116.300001", Decimal("-116.300001")),
        ("BIGINT", "-9223372036854775807", -(2**63) + 1),
        ("DOUBLE PRECISION", "0.1234567890123456", 0.1234567890123456),
        ("FLOAT4", "116.30058", pa.scalar(116.30058, pa.float32()).as_py()),
        ("TEXT", "'饺子🥟 100%'", "饺子🥟 100%"),
        ("CHAR(9)", "'ab'", "ab"),
        ("TIME", "'20:00:01'", "20:00:01"),
        ("JSON", "'[1]'", "[1]"),
    ]
    if database.kind == "postgresql":
        cases += [
            ("timestamptz", "'2026-03-02 05:00:00.123456'", instant),
            ("timestamp", "'2026-03-01 20:00:00.123456'", instant.replace(tzinfo=None)),
            ("timestamp", "'infinity'", None),
            ("boolean", "true", True),
            ("numeric", "12.5", Decimal("12.5")),
            ("numeric", "'NaN'", None),
            ("uuid", f"'{uuid.UUID(int=10)}'", str(uuid.UUID(int=10))),
            ("bytea", "'\\xff00'", b"\xff\0"),
        ]
    else:
        cases += [
            ("TIMESTAMP(6) NULL", "'2026-03-02 05:00:00.123456'", instant),
            ("TIMESTAMP NULL", "'0000-00-00'", None),
            ("DATETIME(6)", "'2026-03-01 20:00:00.123456'", instant.replace(tzinfo=None)),
            ("DATETIME", "'0000-00-00'", None),
            ("DATE", "'2026-03-00'", None),
            ("TINYINT(1)", "3", 3),
            ("INT(5) ZEROFILL", "42", 42),
            ("BIGINT UNSIGNED", "18446744073709551615", 2**64 - 1),
            ("DECIMAL(5, 2) UNSIGNED", "999.99", Decimal("999.99")),
            ("BIT(1)", "1", True),
            ("BIT(12)", "300", 300),
            ("YEAR", "2026", 2026),
            ("ENUM('a', 'b')", "'b'", "b"),
            ("VARCHAR(5) COLLATE utf8mb4_bin", "'é'", "é"),
            ("VARCHAR(5) CHARACTER SET latin1", "'é'", "é"),
            ("VARBINARY(5)", "x'ff00'", b"\xff\0"),
        ]
    names = [f"c{number}" for number in range(len(cases))]
    kinds, literals, expected = zip(*cases, strict=True)
    database.sql(
        "SELECT 1" if database.kind == "postgresql" else "SET sql_mode = ''",
        f"CREATE TABLE t ({', '.join(map('{} {}'.format, names, kinds))})",
        f"INSERT INTO t VALUES ({', '.join(literals)}), ({', '.join(['NULL'] * len(cases))})",
    )
    for table in ("t", "(SELECT * FROM t WHERE 'a%s' LIKE 'a%') AS own"):
        assert read(database, table, names) == [expected, (None,) * len(cases)]


def test_an_instant_falls_on_its_day_and_a_small_number_stays_a_number(database, project):
    instant, level = ("timestamptz", "smallint") if database.kind == "postgresql" else ("TIMESTAMP", "TINYINT(1)")
    rows = ", ".join(f"({number}, '2026-03-02 05:00:00', {number}, {number < 4})" for number in range(5))
    database.sql(
        f"CREATE TABLE t (uid INT, ts {instant}, level {level}, is_real BOOLEAN)", f"INSERT INTO t VALUES {rows}"
    )
    project.configure(path=database.url, dimensions='["level"]', more=toml(table="t", where="is_real", **LOGIN))
    project("sketch")
    stored = {
        (str(row["day"]), row["value"]) for row in project.table("segment_sketches") if row["dimension"] == "level"
    }
    assert stored == {("2026-03-01", level) for level in "0123"}


def test_a_tinyint_is_a_boolean_only_where_the_config_treats_it_as_one(database):
    if database.kind == "postgresql":
        pytest.skip("it has a type for booleans")
    database.sql("CREATE TABLE t (id INT, flag TINYINT(1))", "INSERT INTO t VALUES (1, 2)")

    def kind(where, columns=("id",)):
        return next(iter(opened(database, "t", list(columns), where=where).schemas())).field("flag").type

    for where in (
        "flag",
        "NOT (flag)",
        "id > 0 AND FLAG",
        "flag = true",
        "coalesce(flag, false)",
        "if(flag, 1, 2) > 1",
    ):
        assert kind(where) == pa.bool_(), where
    for where in ("flag = 1", "flag IN (2, 3)", "CASE flag WHEN 2 THEN true END"):
        assert kind(where) == pa.int32(), where
    assert read(database, "t", ["flag"], "?tinyInt1isBit=true") == [(True,)]


@pytest.mark.parametrize("key", ["BIGINT", "VARCHAR(40)", "DATE", "DECIMAL(20, 0)"])
def test_ranges_hold_every_row_once_while_the_table_changes(database, monkeypatch, key):
    chance = random.Random(1)
    make = {
        "VARCHAR(40)": lambda: "'" + "".join(chance.choices(["a", "B", "é", "饺", "''", "%", "_"], k=5)) + "'",
        "DATE": lambda: f"'2026-03-{chance.randint(1, 28):02}'",
    }.get(key, lambda: chance.choice([-(2**62), 0, 2**62]) + chance.randrange(400))
    database.sql(
        f"CREATE TABLE t (k {key}, n INT, PRIMARY KEY (k, n))",
        f"INSERT INTO t VALUES {', '.join(f'({make()}, {n})' for n in range(3000))}",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    monkeypatch.setattr(databases, "_PIECE_BYTES", 2000)
    monkeypatch.setattr(databases, "_BATCH_ROWS", 100)
    assert sorted(read(database, "v", ["n"])) == [(n,) for n in range(3000)]
    source = opened(database, "t", ["n"])
    seen = []
    for number, piece in enumerate(source.pieces()):
        own = [n for (n,) in rows_of(source.reader().read(piece), ["n"])]
        assert len(own) < 1000
        seen += own
        database.sql(f"INSERT INTO t VALUES ({make()}, {3000 + number})", f"DELETE FROM t WHERE n = {own[0]}")
    assert len(source.pieces()) >= 6
    assert len(seen) == len(set(seen))
    assert sorted(seen)[:3000] == list(range(3000))
    if database.kind == "postgresql":  # all the connections see one moment, until the source is gone
        assert len(seen) == 3000
        del source
        gc.collect()
        wait_for(lambda: not database.sql("SELECT 1 FROM pg_stat_activity WHERE usename = 'app'"), 10)


def test_a_connection_that_is_lost_does_not_pass_for_the_end_of_the_table(database, monkeypatch):
    database.sql("CREATE TABLE d (n INT)", f"INSERT INTO d VALUES {', '.join(f'({n})' for n in range(300))}")
    monkeypatch.setattr(databases, "_BATCH_ROWS", 10)
    batches = opened(database, "(SELECT repeat('x', 500) AS x FROM d a, d b) AS q", ["x"]).local_batches()
    next(batches)
    if database.kind == "postgresql":
        database.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'")
    else:
        found = database.sql("SELECT max(id) FROM information_schema.processlist WHERE user = 'app'")
        database.sql(f"KILL {found[0][0]}")
    with pytest.raises(UserError, match="The database at"):
        list(batches)


def test_check_names_mistakes_and_never_repeats_the_password(database, project, monkeypatch):
    database.sql("CREATE TABLE t (id INT, name TEXT)")
    source = {"path": database.url, "table": "t"} | LOGIN | dict.fromkeys(("address", "phone", "lat", "lon"))
    monkeypatch.setenv("WRONG_PASSWORD", "hunter2")
    for keys, message in (
        ({"table": "nowhere"}, "exist"),
        ({"table": None}, "needs `table`"),
        ({"name": "nmae"}, "Did you mean 'name'"),
        ({"path": f"jdbc:{database.kind}://127.0.0.1:{free_port()}/shop"}, "Check the URL"),
        ({"path": f"{database.url}?socketFactory=hunter2"}, "not supported: socketFactory"),
        ({"path": f"{database.url}?sslMode=hunter2"}, "must be one of"),
        ({"password_env": "WRONG_PASSWORD"}, "Check the URL"),
        ({"password_env": "WRONG_PASSWORD", "login": "hunter2"}, "Check the URL"),
        ({"password_env": "NO_PASSWORD"}, "no NO_PASSWORD"),
        ({"password_env": "hunter2"}, "holds a name"),
    ):
        configure(project, db=source | keys)
        told = project("check", status=2).err
        assert message in told
        assert "hunter2" not in told
    configure(project, db=source)
    project("check")


def test_tls_is_used_as_the_url_asks(database):
    def cipher(parameters):
        with Server.of(database.url + parameters, Login(**LOGIN)).connect() as connection:
            return connection.execute("SHOW STATUS LIKE 'Ssl_cipher'")[0][1]

    if database.kind != "mysql":  # these have no certificate, so a URL that insists on TLS must not connect
        insisting = (
            ["?sslmode=require", "?ssl"] if database.kind == "postgresql" else ["?sslMode=trust", "?useSSL=true"]
        )
        for parameters in insisting:
            with pytest.raises(UserError, match="SSL"):
                cipher(parameters)
        return
    authority = f"serverSslCert={database.folder}/data/ca.pem"
    for parameters in ("", "?sslMode=REQUIRED", f"?sslMode=VERIFY_CA&{authority}", "?serverTimezone=Asia/Tokyo"):
        database.sql("FLUSH PRIVILEGES")  # the server forgets the password, as after a restart
        assert cipher(parameters)
    database.sql("FLUSH PRIVILEGES")
    assert not cipher("?useSSL=false&allowPublicKeyRetrieval=true")
    for parameters in ("?sslMode=VERIFY_CA", "?useSSL=true", f"?sslMode=VERIFY_IDENTITY&{authority}"):
        with pytest.raises(UserError, match="certificate"):
            cipher(parameters)


def test_records_come_from_a_database_and_results_go_back(database, project):
    database.sql(
        "CREATE TABLE merchants (ID DECIMAL(20, 0), name TEXT, address VARCHAR(99), phone CHAR(20), "
        "lat DECIMAL(9, 6), lon DOUBLE PRECISION)",
        "INSERT INTO merchants VALUES "
        "(18446744073709551615, '福源记饺子馆🥟', '上地路5号', '010-62981234', 40.05, 116.3), "
        "(2, '福源記餃子', NULL, '62981234', 40.0501, 116.3), (3, '秦味轩', '安宁街1号', NULL, NULL, NULL)",
    )
    source = {"path": database.url, "table": "merchants"} | LOGIN
    section = "[publish]\n" + toml(url=database.url, tables=["merchant_links", "merchants"], **LOGIN)
    configure(project, section, db=source)
    told = [project("run", status=2)]
    assert "did not publish" in told[-1].err
    assert database.tables() == ["merchants"]
    assert grouping(links(project)) == {frozenset(["db:18446744073709551615", "db:2"]), frozenset(["db:3"])}

    configure(project, section + toml(prefix="sl_"), db=source)
    told += [project("publish"), project("publish", "runs", "merchant_pairs")]
    assert dict(database.sql("SELECT concat('db:', id), merchant_id FROM sl_merchant_links")) == links(project)
    assert database.sql("SELECT concat(phones) FROM sl_merchants WHERE records = 2") == [('["+861062981234"]',)]
    ((started,),) = database.sql("SELECT min(started_at) FROM sl_runs")
    assert started.replace(tzinfo=started.tzinfo or UTC) == min(row["started_at"] for row in project.table("runs"))
    assert len(database.tables()) == 5
    stored = b"".join(path.read_bytes() for path in project.folder.rglob("*") if path.is_file()).decode("latin-1")
    assert (
        "p4ss"
        not in repr(project.table("runs") + project.table("failed_runs"))
        + "".join(each.out + each.err for each in told)
        + stored
    )


@pytest.fixture
def places(database, project):
    """A function that stores 50 places with these further columns."""

    def store(**kept):
        project.write("places.parquet", {"id": list(map(str, range(50))), "lat": [1.0] * 50, "lon": [2.0] * 50} | kept)
        section = "[publish]\n" + toml(url=database.url, tables=["places"], **LOGIN)
        project.config.write_text(f'warehouse = "warehouse"\n{PLACES.format(keep=json.dumps(list(kept)))}{section}')
        project("places")

    return store


def test_indexes_and_views_outlive_new_rows_and_new_columns(database, project, places):
    is_postgresql = database.kind == "postgresql"
    places(price=[1] * 50, gone=["x"] * 50)
    project("publish")
    database.sql(
        f"CREATE INDEX by_id ON places ({'id' if is_postgresql else 'id(20)'})",
        "CREATE VIEW ids AS SELECT id FROM places",
    )
    places(note=["a\0'b\\%s"] * 50, price=[1.5] * 48 + [float("nan"), float("inf")])
    project("publish")
    assert set(database.sql("SELECT note, price FROM places")) == {("a\ufffd'b\\%s", each) for each in (1.5, None)}
    assert database.sql("SELECT count(*) FROM ids") == [(50,)]
    assert database.sql(
        "SELECT 1 FROM pg_indexes WHERE indexname = 'by_id'" if is_postgresql else "SHOW INDEX FROM places"
    )
    assert database.tables() == ["ids", "places"]


def test_a_task_that_runs_again_adds_no_row_and_a_short_copy_is_not_swapped_in(database, project, places, monkeypatch):
    class Tasks:
        """In place of the engine, which cannot be told to run a task twice."""

        @staticmethod
        def of_pieces(engine, pieces, task):
            attempts(lambda: task(pieces))
            return real.of_driver(engine, iter(()))

    def fail_and_then_run_twice_at_once(task):
        with monkeypatch.context() as failing:
            batches = iter([publish.stored_rows] * 3)
            failing.setattr(publish, "stored_rows", lambda batch: next(batches)(batch))
            with pytest.raises((StopIteration, RuntimeError)):
                task()
        twin = threading.Thread(target=task)
        twin.start()
        task()
        twin.join()

    real = publish.Messages
    places(version=[1] * 50)
    monkeypatch.setattr(publish, "Messages", Tasks)
    monkeypatch.setattr(publish, "_BATCH_ROWS", 7)
    attempts = fail_and_then_run_twice_at_once
    project("publish")
    assert sorted(database.sql("SELECT id FROM places")) == sorted((str(number),) for number in range(50))

    def lose_a_row(task):
        task()
        (staging,) = (name for name in database.tables() if name.endswith("_0"))
        database.sql(f"DELETE FROM {staging} WHERE id = '7'")

    places(version=[2] * 50)
    attempts = lose_a_row
    assert "49 new rows for places, and not 50" in project("publish", status=2).err
    assert database.sql("SELECT version, count(*) FROM places GROUP BY version") == [(1, 50)]
    assert database.tables() == ["places"]


def test_the_tables_of_a_killed_run_are_dropped_but_not_while_it_lives(database, project, places):
    places()
    database.sql("CREATE TABLE _new_00000000_users_own (n INT)")
    server = Server.of(database.url, Login(**LOGIN))
    waiting = threading.Thread(target=project, args=["publish"])
    with server.connect() as holder, server.connect() as connection:
        assert holder.try_lock()
        connection.create_ledger("_new_0123abcd_ledger")
        waiting.start()
        waiting.join(1.5)
        assert database.tables() == ["_new_00000000_users_own", "_new_0123abcd_ledger"]
    waiting.join()
    assert database.tables() == ["_new_00000000_users_own", "places"]


def test_every_table_of_the_warehouse_can_be_published(database, demo):
    with demo.config.open("a") as config:
        config.write("\n[publish]\n" + toml(url=database.url, **LOGIN))
    names = [each.name for each in CONTRACTS if (demo.folder / "warehouse" / each.name).exists()]
    expected = {name: len(demo.table(name)) for name in names}
    demo("publish", *names)
    assert len(names) > 20
    assert {name: database.sql(f"SELECT count(*) FROM {name}")[0][0] for name in names} == expected


def test_an_array_stays_an_array(database):
    if database.kind != "postgresql":
        pytest.skip("it has no arrays")
    database.sql("CREATE TABLE t (tags varchar[], sizes int[])", """INSERT INTO t VALUES ('{a,"b,c",NULL}', '{1,2}')""")
    config = SourceConfig.model_validate({"path": database.url, "table": "t"} | LOGIN)
    source = open_source("events", config, Request([], ["tags", "sizes"], allows_label_lists=True))
    assert rows_of(source.local_batches(), ["tags", "sizes"]) == [(["a", "b,c", None], [1, 2])]
