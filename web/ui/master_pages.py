"""The page that shows which masters are active. Unlike the others, it needs no active master."""

from aiohttp import web

from ...common.cluster.discovery import MASTER_ROLES
from .pages import PageRequest, create_handler


def add_routes(app: web.Application) -> None:
    app.router.add_get("/masters.html", create_handler(render_masters))


def render_masters(page_request: PageRequest) -> web.Response:
    if not (masters := page_request.gateway.list_masters()):
        return page_request.render_error(404, "Not found", "This cluster runs without failover.")
    return page_request.render_template("masters.html", masters=masters, roles=MASTER_ROLES)
