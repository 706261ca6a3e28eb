"""A request to the console, with the state that requests share, and page rendering."""

import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import Field

from cereals.console.sessions import Sessions
from cereals.scorer_client import PrelabelCall
from cereals_common.geometry.shapes import Shape
from cereals_common.ledger.review import MAX_REASON
from cereals_common.project import Project
from cereals_common.records import PoolImage
from cereals_common.report.figures import duration
from cereals_common.report.overlays import View
from cereals_common.report.pages import templates
from cereals_common.settings.money import describe

PAGE_SIZE = 48
Prelabeller = Callable[[PrelabelCall], list[Shape]]
Number = Annotated[int, Field(ge=1, le=2 * 10**9)]
"""An id or a rank that both databases can be asked for."""
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
"""Text that both databases can be asked for."""


@dataclass(frozen=True, eq=False)
class Site:
    project: Project
    scorer: Prelabeller | None
    sessions: Sessions
    decoding: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(2))
    """Bounds the memory that full-size images take."""
    predicting: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(4))
    """Keeps a busy scorer from holding every thread."""


@dataclass(frozen=True)
class Visit:
    request: Request

    @property
    def site(self) -> Site:
        site: Site = self.request.app.state.site
        return site

    @property
    def project(self) -> Project:
        return self.site.project

    @property
    def session(self) -> str | None:
        """The request's session cookie, or None if it is not signed in."""
        given = self.request.cookies.get(self.site.sessions.cookie_name, "")
        return given if self.site.sessions.is_live(given) else None

    def page(self, template: str, status: int = 200, **shown: Any) -> Response:
        csrf_token = self.session and self.site.sessions.csrf_token(self.session)
        shown |= {"path": self.request.url.path, "price": self.project.settings.price}
        page = _TEMPLATES.get_template(template).render(shown, csrf_token=csrf_token)
        return Response(page.encode(errors="replace"), status, media_type="text/html")


Visiting = Annotated[Visit, Depends(Visit)]


def redirect(path: str) -> Response:
    return RedirectResponse(path, 303)


def link(path: str, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


def _view_link(path: str, image: PoolImage, view: View, **query: Any) -> str:
    """The URL of a view of an image. Its hash keeps other projects' cached pictures out."""
    return link(path, **asdict(view.box), side=view.side, v=image.sha256[:12], **query)


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%-d %b %Y, %H:%M} UTC"


_TEMPLATES = templates("cereals.console")
_TEMPLATES.globals |= {
    "link": link,
    "view_link": _view_link,
    "View": View,
    "page_size": PAGE_SIZE,
    "max_reason": MAX_REASON,
}
_TEMPLATES.filters |= {"money": describe, "moment": _moment, "duration": duration}
