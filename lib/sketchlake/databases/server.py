"""The address and the login of a database, from a JDBC URL and the keys `login` and `password_env`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import unquote

from sketchlake.config import Login
from sketchlake.database_urls import masked, without_parameters
from sketchlake.errors import UserError

if TYPE_CHECKING:
    from sketchlake.databases.connection import Connection

_URL = re.compile(
    r"jdbc:\w+://(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>[\w.-]*))(?::(?P<port>\d{1,5}))?"
    r"(?:/(?P<database>[^?;/]*))?(?:\?(?P<parameters>.*))?"
)
# A message shows `password_env` only if it matches this. Any other value may be a password, written there by mistake.
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|[A-Z]*PASSWORD")


def has_python_driver(url: str) -> bool:
    return url.startswith(("jdbc:mysql:", "jdbc:mariadb:", "jdbc:postgresql:"))


def password_of(login: Login) -> str:
    name = login.password_env
    if name is None:
        return ""
    if name in os.environ:
        return os.environ[name]
    if _VARIABLE_NAME.fullmatch(name):
        raise UserError(f"The environment has no {name}. Set it to the database's password.")
    raise UserError(
        "The environment has no variable of the name in `password_env`. "
        "That key holds a name, such as SHOP_PASSWORD. Set that variable to the database's password."
    )


def refusal(url: str, password: str, cause: str, remedy: str | None = None) -> UserError:
    """Return a UserError for an error of a database driver, with all secrets hidden."""
    cause = " ".join(masked(cause, url, password).split()).rstrip(".")
    remedy = remedy or "Check the URL, the table, `login` and `password_env`."
    return UserError(f"The database at {without_parameters(url)} answered: {cause}. {remedy}")


@dataclass(frozen=True)
class Server:
    """The job's driver process creates this, because only it has the password's variable.

    It is then sent to the tasks.
    """

    url: str = field(repr=False)
    host: str
    port: int | None
    database: str | None
    user: str | None
    parameters: dict[str, str] = field(repr=False)  # the keys are in lower case
    password: str = field(repr=False)

    @classmethod
    def of(cls, url: str, login: Login) -> Server:
        parts = _URL.fullmatch(url)
        if parts is None or int(parts["port"] or 0) > 65_535:
            raise UserError(
                "The database's URL must name one server, as in jdbc:mysql://HOST:PORT/DATABASE?NAME=VALUE&NAME=VALUE."
            )
        written = [each.partition("=") for each in (parts["parameters"] or "").split("&") if each]
        known = {name.lower() for name in (*_kind_of(url).parameters, "user")}
        if unknown := [name for name, _, _ in written if name.lower() not in known]:
            raise UserError(
                f"The database's URL has a parameter that is not supported: {', '.join(unknown)}. "
                "Remove it. docs/reference/sources.md lists the supported ones."
            )
        parameters = {name.lower(): unquote(value) if sign else "true" for name, sign, value in written}
        return cls(
            url=url,
            host=parts["ipv6"] or parts["host"] or "localhost",
            port=int(parts["port"]) if parts["port"] else None,
            database=unquote(parts["database"] or "") or None,
            user=login.login or parameters.get("user"),
            parameters=parameters,
            password=password_of(login),
        )

    def parameter(self, name: str) -> str | None:
        return self.parameters.get(name.lower())

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        """Return a parameter's value in lower case. It must be one of the choices."""
        value = self.parameter(name)
        if value is not None and value.lower() not in choices:
            raise UserError(f"In the database's URL, {name} must be one of: {', '.join(choices)}.")
        return value and value.lower()

    def flag(self, name: str) -> bool | None:
        value = self.choice(name, ("true", "false", "1", "0"))
        return None if value is None else value in ("true", "1")

    def number(self, name: str) -> int | None:
        value = self.parameter(name)
        if value is not None and not value.isdecimal():
            raise UserError(f"In the database's URL, {name} must be a whole number.")
        return None if value is None else int(value)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Open a connection. Inside the block, errors of the database driver become UserErrors without secrets."""
        kind = _kind_of(self.url)
        try:
            with closing(kind(self)) as connection:
                yield connection
        except kind.error as error:
            raise refusal(self.url, self.password, str(error.args[-1] if error.args else error)) from None


def _kind_of(url: str) -> type[Connection]:
    """Only the driver that is needed is imported."""
    if url.startswith("jdbc:postgresql:"):
        from sketchlake.databases.postgresql import PostgreSQL

        return PostgreSQL
    from sketchlake.databases.mysql import MySQL

    return MySQL
