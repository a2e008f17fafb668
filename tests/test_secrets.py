"""No message repeats a secret, wherever in the config it was put."""

import json

import pytest

from sketchlake.database_urls import holds_secret, masked, without_parameters

WITH_SECRETS = [
    "jdbc:mysql://u:ab/SECRET@db.example/shop",
    "jdbc:mysql://u:12/SECRET@db.example/shop",
    "jdbc:mysql://u:a?b=SECRET@db.example/shop",
    "jdbc:mysql://SECRET@db.example/shop",
    "jdbc:mysql://db.example/shop?user=u&password=SECRET",
    "jdbc:mysql://db.example/shop?pass%77ord=SECRET",
    "jdbc:mysql://db.example/shop?trustCertificateKeyStorePassword=SECRET",
    "jdbc:mysql://(host=db.example,password2=SECRET)/shop",
    "jdbc:sqlserver://db.example;accessToken=SECRET",
    "jdbc:sqlserver://db.example; clientSecret = {SECRET}",
    "jdbc:oracle:thin:u/SECRET@db.example:1521:shop",
    "jdbc:oracle:oci:u/SECRET@shop",
    "jdbc:db2://db.example:50000/shop:password=SECRET;",
    "jdbc:teradata://db.example/PASSWORD=SECRET,USER=u",
    "jdbc:databricks://db.example;AuthMech=3;PWD=SECRET",
    "jdbc:bigquery://db.example;OAuthPvtKey=SECRET",
    "jdbc:awsathena://AwsRegion=x;SecretAccessKey=SECRET",
    "JDBC:mysql://db.example/shop?password=SECRET",
    "postgresql://u:SECRET@db.example/shop",
    "host=db.example password=SECRET",
    "s3://KEY:ab/SECRET@bucket/logs",
    "abfss://logs@account.example/a?sv=1&sig=SECRET",
]
WITHOUT_SECRETS = [
    "jdbc:mysql://db.example:3306/shop?user=me@server&allowPublicKeyRetrieval=true",
    "jdbc:postgresql://[::1]:5432/shop?sslkey=/etc/client.key",
    "jdbc:oracle:thin:@//db.example:1521/shop",
    "jdbc:hive2://db.example:10000/shop;principal=hive/_HOST@EXAMPLE",
    "abfss://logs@account.example/a",
    "hdfs://node.example:8020/user/me@example/logs",
    "logs/token=abc/key=1/*.parquet",
]


@pytest.mark.parametrize("url", WITH_SECRETS)
def test_a_url_with_a_secret_is_refused_and_not_repeated(project, url):
    text = json.dumps(url)
    for config in (
        f"warehouse = {text}",
        f'warehouse = "w"\n[places]\nid = "id"\npath = {text}',
        f'warehouse = "w"\n[publish]\nurl = {text}',
    ):
        project.config.write_text(config)
        told = project("check", status=2).err
        assert "holds a password" in told
        assert "SECRET" not in told


@pytest.mark.parametrize("url", WITHOUT_SECRETS)
def test_other_urls_pass(url):
    assert not holds_secret(url)


@pytest.mark.parametrize(
    "keys",
    [
        'password = "SECRET"',
        'pass = "SECRET"',
        'passwd = "MY_SECRET"',
        'pasword = "SECRET"',
        'password_env = "SECRET"',
        "password_env = 1234567",
        'password_env = ["SECRET"]',
        'login = { user = "u", password = "SECRET" }',
        'format = "jdbc:mysql://u:SECRET@db.example/shop"',
        '[[merchants.sources]]\npassword = "SECRET"',
        '[publish]\nurl = ["jdbc:mysql://u:SECRET@db.example/shop"]',
    ],
)
def test_a_mistake_in_the_config_does_not_repeat_a_secret(project, keys):
    project.config.write_text(f'warehouse = "w"\n[places]\nid = "id"\npath = "jdbc:other:shop"\ntable = "t"\n{keys}')
    told = project("check", status=2).err
    assert "SECRET" not in told
    assert "1234567" not in told


def test_parameters_that_no_list_knows_are_not_shown():
    for start in ("?", ";", ":", "/"):
        url = f"jdbc:other://db.example:1/shop{start}open=SECRET;too=ALSO"
        assert without_parameters(url).rstrip(":/") == "jdbc:other://db.example:1/shop"
        told = masked(f"Bad URL {url}: 'SECRET' and ALSO and hunter2 are wrong", url, "hunter2")
        assert told.endswith("'***' and *** and *** are wrong")
        assert "SECRET" not in told


def test_another_database_is_read_by_spark_and_its_parameters_are_in_no_message_or_table(spark, project, monkeypatch):
    """Derby's driver comes with Spark."""
    monkeypatch.setenv("SKETCHLAKE_ENGINE", "spark")
    log = project.folder.parent / "derby.log"
    spark.sql(f"SELECT reflect('java.lang.System', 'setProperty', 'derby.stream.error.file', '{log}')").collect()
    url = "jdbc:derby:memory:shop;create=true;open=SECRET"
    rows = spark.createDataFrame([(n, 1.0 if n else 91.0, 2.0) for n in range(30)], "id int, lat double, lon double")
    rows.coalesce(1).write.jdbc(url, "places")
    told = []
    for path, table, status in ((url, "places", 0), (url, "nowhere", 2), ("jdbc:other:shop;open=SECRET", "t", 2)):
        keys = f'path = "{path}"\ntable = "{table}"\nid = "id"\nlat = "lat"\nlon = "lon"'
        project.config.write_text(f'warehouse = "warehouse"\n[places]\n{keys}')
        told.append(project("places", status=status).err)
    assert len(project.table("places")) == 29
    assert [row["file"] for row in project.table("rejects")] == ["jdbc:derby:memory:shop"]
    assert "does not exist" in told[1]
    assert "--jars" in told[2]
    assert "SECRET" not in "".join(told) + repr(project.table("runs") + project.table("failed_runs"))
