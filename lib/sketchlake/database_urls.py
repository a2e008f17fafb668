"""Keeps secrets out of the URLs in the config, so that they cannot reach messages, logs or tables.

A URL that contains a secret is refused, and the error does not repeat the URL. We cannot know the secret parameters of
every JDBC driver. Therefore messages also show every URL without its parameters.
"""

import re
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase|code)?|pwd?|token|credentials?|signature|^sig|^key)\d*$"
    r"|secret|(api|access|account|auth|license|private|pvt)[._-]?key([._-]?base64)?$",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r"[?&;,:(\s]([\w.-]+)\s*=\s*([^&;]*?)(?=$|[&;]|[,()\s]+[\w.-]+\s*=)")
# A password can contain any character. So everything between `//user:` and `@` is a password, unless it is a port.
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
    """Return a JDBC URL without its parameters, for messages and tables. Any other location is unchanged."""
    return _START_OF_PARAMETERS.split(location)[0] if location.startswith("jdbc:") else location


def masked(message: str, url: str, password: str) -> str:
    """Return a database driver's message with the password and the URL's parameters hidden."""
    message = message.replace(url, without_parameters(url))
    for parameter in re.split("[?&;]", url.removeprefix(without_parameters(url))):
        name, _, value = parameter.partition("=")
        if value:
            message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "***", message) if name != "user" else message
    return message.replace(password, "***") if password else message
