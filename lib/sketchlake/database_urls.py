"""Keeps secrets out of the config's URLs, and so out of messages, logs and tables.

A URL that holds a secret is refused, and the refusal does not repeat it. No list of parameters can be complete for
every JDBC driver, so messages also show a URL without its parameters.
"""

import re
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase|code)?|pwd?|token|credentials?|signature|^sig|^key)\d*$"
    r"|secret|(api|access|account|auth|license|private|pvt)[._-]?key([._-]?base64)?$",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r"[?&;,:(\s]([\w.-]+)\s*=\s*([^&;]*?)(?=$|[&;]|[,()\s]+[\w.-]+\s*=)")
# A password can hold any character, so all that follows `//user:` counts, unless it is a port.
_USER_AND_PASSWORD = re.compile(r"//[^/:@\[]*:(?!\d+(?:$|[/,;?:])).*@", re.DOTALL)
_START_OF_PARAMETERS = re.compile(r"[?;]|(?<=[:/,])(?=[\w.-]+=)")


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def holds_secret(text: str) -> bool:
    """Whether a URL, a path or a connection string has a password, a token or a key in it."""
    is_jdbc = text.strip().lower().startswith("jdbc:")
    # In a path, `/name=value` is a partition. In a JDBC URL it is a parameter.
    parameters = _PARAMETER.findall(unquote(text.replace("/", ";") if is_jdbc else text))
    if any(is_secret_name(name) and value.lower() not in ("true", "false") for name, value in parameters):
        return True
    address = re.split(r"[?;][\w.-]+=", text)[0]
    has_user = is_jdbc and "@" in re.sub(r"^jdbc:oracle:\w+:/?@", "", address)
    return has_user or _USER_AND_PASSWORD.search(text) is not None


def checked_url(url: str) -> str:
    if holds_secret(url):
        raise ValueError(
            "the URL holds a password or another secret, which would reach logs. For a database, use `login` and "
            "`password_env`. For an object store, put the credentials in the environment."
        )
    return url


def without_parameters(location: str) -> str:
    """A JDBC URL as messages and tables show it. Any other location is returned as it is."""
    return _START_OF_PARAMETERS.split(location)[0] if location.startswith("jdbc:") else location


def masked(message: str, url: str, password: str) -> str:
    """A driver's message without the password, and without the URL's parameters."""
    message = message.replace(url, without_parameters(url))
    for parameter in re.split("[?&;]", url.removeprefix(without_parameters(url))):
        name, _, value = parameter.partition("=")
        if value:
            message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "***", message) if name != "user" else message
    return message.replace(password, "***") if password else message
