"""Starts the server, and refuses requests from other websites and from clients without the token."""

import asyncio
import ipaddress
import logging
import os
import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from sketchlake.audiences.parsing import ExpressionError
from sketchlake.config import Config
from sketchlake.errors import UserError
from sketchlake.lake import Lake
from sketchlake.web import libraries
from sketchlake.web.page import routes as page
from sketchlake.web.page.state import PageState
from sketchlake.web.routes import articles, audiences, merchants, places, runs

log = logging.getLogger(__name__)

TOKEN_VARIABLE = "SKETCHLAKE_TOKEN"
_SHORTEST_TOKEN = 16
_LARGEST_BODY = 4 << 20
_COOKIE = "sketchlake_token"
_WORKERS = 4  # The number of requests that are answered at the same time. Each needs memory, so other requests wait.
_HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _security_policy(tiles: str | None) -> str:
    """Allow the page to load only our own files, and map tiles from the server that the config names."""
    server = urlsplit(tiles or "")
    images = f" {server.scheme}://{server.netloc.replace('{s}', '*')}" if tiles else ""
    return (
        f"default-src 'self'; img-src 'self' data:{images}; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
    )


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _refusal(request: Request, token: str | None) -> tuple[int, str] | None:
    """Return the status and the message if the request must be refused.

    Without a token, the Host header must be a loopback name. This prevents DNS rebinding, in which another website
    points its own name at this machine.
    """
    headers = request.headers
    if token is None and not _is_loopback(request.url.hostname or ""):
        return 403, f"Open this page as localhost, or set {TOKEN_VARIABLE} to serve it under other names."
    is_foreign = "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
    if is_foreign or (
        request.url.path.startswith("/api/") and headers.get("sec-fetch-site") in ("cross-site", "same-site")
    ):
        return 403, "Requests from other sites are refused."
    given = [
        headers.get("authorization", "").removeprefix("Bearer "),
        request.cookies.get(_COOKIE, ""),
        request.query_params.get("token", ""),
    ]
    if token and not any(secrets.compare_digest(each.encode(), token.encode()) for each in given):
        return 401, "This server needs its token. Open it as /?token=..., or send Authorization: Bearer."
    if request.method == "POST" and not 0 < int(headers.get("content-length", 0)) <= _LARGEST_BODY:
        return 413, f"Send a body of up to {_LARGEST_BODY >> 20} MB, with its length."
    return None


def make_app(config: Config, token: str | None = None) -> FastAPI:
    # FastAPI's documentation pages are turned off, because they load scripts from other sites.
    app = FastAPI(title="sketchlake", openapi_url="/api/openapi.json", docs_url=None, redoc_url=None)
    app.state.lake = Lake(config)
    app.state.page = PageState()
    workers = asyncio.Semaphore(_WORKERS)
    headers = _HEADERS | {"Content-Security-Policy": _security_policy(config.web.tiles)}
    for product in (audiences, articles, merchants, places, runs, page):
        app.include_router(product.router, prefix="/api")
    app.include_router(libraries.router, include_in_schema=False)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    app.add_exception_handler(UserError, lambda _, error: JSONResponse({"error": str(error)}, 400))
    app.add_exception_handler(ExpressionError, lambda _, error: JSONResponse({"error": str(error), **vars(error)}, 400))

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response: Response
        if refusal := _refusal(request, token):
            response = JSONResponse({"error": refusal[1]}, refusal[0])
        elif token and "token" in request.query_params:  # Move the token from the address bar to a cookie.
            response = RedirectResponse("/", 303)
            response.set_cookie(_COOKIE, token, httponly=True, samesite="lax", secure=request.url.scheme == "https")
        elif request.url.path.startswith("/api/"):
            async with workers:
                # The page cancels a request when the user types more. A cancelled request is not worth answering.
                is_cancelled = request.method == "GET" and await request.is_disconnected()
                response = Response(status_code=408) if is_cancelled else await answer(request)
        else:
            response = await answer(request)
        response.headers.update(headers)
        return response

    return app


def serve(config: Config, host: str, port: int) -> None:
    token = os.environ.get(TOKEN_VARIABLE) or None
    if (token or not _is_loopback(host)) and len(token or "") < _SHORTEST_TOKEN:
        raise UserError(
            f"To listen on {host} with a token, set {TOKEN_VARIABLE} to {_SHORTEST_TOKEN} characters or more. Any "
            f"address but loopback needs one. For example: export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
    log.info("Serving %s%s", address, f"?token=${TOKEN_VARIABLE}" if token else "")
    settings = uvicorn.Config(make_app(config, token), log_level="warning", access_log=False)
    uvicorn.Server(settings).run([listener])
