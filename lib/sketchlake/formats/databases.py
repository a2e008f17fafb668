"""Connections over JDBC. The password goes from the environment to the driver, and nowhere else."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sketchlake.config import Login
from sketchlake.engine.jars import add_jars
from sketchlake.errors import UserError

_MARIADB_DRIVER, _MARIADB_JAR = "org.mariadb.jdbc.Driver", "org.mariadb.jdbc:mariadb-java-client:3.5.6"


def is_mysql(url: str) -> bool:
    return url.startswith(("jdbc:mysql:", "jdbc:mariadb:"))


def jdbc_options(spark: SparkSession, url: str, login: Login) -> dict[str, str]:
    """For Spark's reader and writer. The driver for MySQL and MariaDB is fetched; any other must come with --jars."""
    options = {"url": url, **({"user": login.login} if login.login else {})}
    if login.password_env:
        options["password"] = os.environ[login.password_env]
    if not is_mysql(url):
        return options
    context: Any = spark.sparkContext
    for jar in add_jars(context._jvm, context.getConf(), _MARIADB_DRIVER, [_MARIADB_JAR]):
        context._jsc.addJar(jar)
    # Spark quotes names rightly only for the scheme `mysql`.
    url = url.replace("jdbc:mariadb:", "jdbc:mysql:", 1) + ("&" if "?" in url else "?") + "permitMysqlScheme"
    return options | {"url": url, "driver": _MARIADB_DRIVER}


@contextmanager
def talking_to(url: str) -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        causes = re.findall(
            r"^(?:Caused by)?: [\w.]*(?:SQL|JDBC)\w*Exception: (?:\(conn=\d+\) )?(.+)",
            f"{error}\n{getattr(error, '_stackTrace', '')}",
            re.MULTILINE,
        )
        if not causes:
            raise
        hint = (
            "Pass its jar with --jars."
            if "No suitable driver" in causes[-1]
            else "Check the URL, the table, `login` and `password_env`."
        )
        raise UserError(f"The database at {url} answered: {causes[-1].rstrip('.')}. {hint}") from None


@contextmanager
def connection(spark: SparkSession, options: dict[str, str]) -> Iterator[Any]:
    """A java.sql.Connection to MySQL or MariaDB."""
    jvm: Any = spark._jvm
    properties = jvm.java.util.Properties()
    for key in options.keys() & {"user", "password"}:
        properties.setProperty(key, options[key])
    driver = jvm.Thread.currentThread().getContextClassLoader().loadClass(options["driver"]).newInstance()
    opened = driver.connect(options["url"], properties)
    try:
        yield opened
    finally:
        opened.close()
