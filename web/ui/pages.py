"""Authentication, template rendering and error handling for all pages."""

import asyncio
import hashlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import jinja2
from aiohttp import web
from aiohttp.typedefs import Handler

from ... import __version__
from ...common.cluster.discovery import Cluster
from ...common.errors import HowdahError, UnreachableError, UsageError, format_error
from ..gateway import GATEWAY, Gateway
from ..tokens import secrets_match
from . import filters

JOBS_PATH = "/jobtracker.jsp"
STORAGE_PATH = "/dfshealth.html"
COOKIE_LIFETIME_SECONDS = 90 * 24 * 3600
ROWS_PER_PAGE = 100

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters.update(filters.FILTERS)
TEMPLATES.globals.update(version=__version__, rows_per_page=ROWS_PER_PAGE)


@dataclass(frozen=True)
class PageRequest:
    """One request for a page, which is rendered on a worker thread. Templates also use it."""

    request: web.Request
    gateway: Gateway
    signed_in: bool = False
    job_key: str = ""  # Authorizes one job's pages without signing in.

    def get_parameter(self, name: str) -> str:
        return self.request.query.get(name, "")

    def get_integer(self, name: str, maximum: int = 2**32 - 1) -> int:
        """Return the parameter `name`, from 0 to `maximum`. An absent parameter is 0."""
        text = self.get_parameter(name) or "0"
        if not re.fullmatch("[0-9]{1,19}", text) or int(text) > maximum:
            raise UsageError(f"The parameter {name} must be an integer from 0 to {maximum}.")
        return int(text)

    def build_url(self, path: str, /, **query: object) -> str:
        """Return the URL of `path` with the non-empty values of `query`, and any job key."""
        query = {name: value for name, value in (query | {"key": self.job_key}).items() if value}
        return f"{path}?{urlencode(query, safe='/')}" if query else path

    def build_current_url(self, **changes: object) -> str:
        """Return this page's URL, with `changes` applied to its query."""
        return self.build_url(self.request.path, **{**self.request.query, **changes})

    def render_template(self, template: str, **values: Any) -> web.Response:
        now_ms = int(time.time() * 1000)
        html = TEMPLATES.get_template(template).render(values, page_request=self, now_ms=now_ms)
        return web.Response(text=html, content_type="text/html")

    def render_error(self, status: int, title: str, message: str) -> web.Response:
        response = self.render_template("error.html", title=title, message=message, status=status)
        response.set_status(status)
        return response


Page = Callable[[PageRequest], web.Response]


def add_routes(app: web.Application, jobs_port: int) -> None:
    """Add the root redirect, which depends on `jobs_port`, and the catch-all 404 page."""

    def redirect_root(page_request: PageRequest) -> web.Response:
        _, port, *_ = page_request.request.get_extra_info("sockname")
        return _build_redirect(JOBS_PATH if port == jobs_port else STORAGE_PATH)

    def render_not_found(page_request: PageRequest) -> web.Response:
        return page_request.render_error(404, "Not found", "There is no page at this URL.")

    app.router.add_get("/", create_handler(redirect_root))
    app.router.add_get("/{path:.+}", create_handler(render_not_found))


def create_handler(page: Page, *, is_job_page: bool = False) -> Handler:
    """Return a handler that authenticates a request and renders `page`.

    With `is_job_page`, a job's key is also accepted, so `page` must show only the job that the
    parameter jobid names.
    """

    async def handle_request(request: web.Request) -> web.Response:
        gateway = request.app[GATEWAY]
        cluster, key = gateway.cluster, request.query.get("key", "")
        if secrets_match(key, cluster.pages_key):
            return _sign_in(PageRequest(request, gateway), cluster)
        if secrets_match(request.cookies.get(_get_cookie_name(cluster), ""), cluster.pages_key):
            page_request = PageRequest(request, gateway, signed_in=True)
        elif is_job_page and secrets_match(
            key, cluster.get_job_key(request.query.get("jobid", ""))
        ):
            page_request = PageRequest(request, gateway, job_key=key)
        else:
            response = PageRequest(request, gateway).render_template("sign_in.html")
            response.set_status(401)
            return response
        return await asyncio.to_thread(_render_page, page, page_request)

    return handle_request


def _render_page(page: Page, page_request: PageRequest) -> web.Response:
    """Return the response of `page`, or an error page if it raises an operational error."""
    try:
        return page(page_request)
    except UnreachableError as error:
        return page_request.render_error(503, "Cluster unreachable", str(error))
    except (FileNotFoundError, NotADirectoryError) as error:
        return page_request.render_error(404, "Not found", format_error(error))
    except PermissionError as error:
        return page_request.render_error(403, "Permission denied", format_error(error))
    except (HowdahError, OSError) as error:
        return page_request.render_error(400, "Bad request", format_error(error))


def _sign_in(page_request: PageRequest, cluster: Cluster) -> web.Response:
    """Set the pages key as a cookie, and redirect to the same URL without the key."""
    query = page_request.request.rel_url.without_query_params("key").raw_query_string
    path = "/" + page_request.request.rel_url.raw_path.lstrip(
        "/"
    )  # Two slashes would name another host.
    response = _build_redirect(f"{path}?{query}" if query else path)
    response.set_cookie(
        _get_cookie_name(cluster),
        cluster.pages_key,
        max_age=COOKIE_LIFETIME_SECONDS,
        httponly=True,
        samesite="Lax",
        secure=page_request.request.secure,
    )
    return response


def _get_cookie_name(cluster: Cluster) -> str:
    # Cookies ignore ports, so clusters that share a machine need different names.
    return f"howdah-{hashlib.sha256(cluster.pages_key.encode()).hexdigest()[:8]}"


def _build_redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
