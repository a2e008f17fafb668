"""JDBC URLs, which must hold no secret."""

import re


def checked_url(url: str) -> str:
    if re.search(r"(?i)(password\d*|pwd)\s*=|//[^/?]*@|thin:[^@]+/", url):
        raise ValueError("the URL holds a password, which would reach logs. Use `login` and `password_env`.")
    return url
