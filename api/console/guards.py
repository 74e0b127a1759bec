"""Who may open a view, and which forms are taken."""

from urllib.parse import parse_qsl, urlencode

from fastapi import HTTPException, Request

from api.auth import require_admin
from api.console.session import Session, is_same
from rota.domain.errors import BadInputError
from rota.domain.text import storable

HOME = "/console"
LOGIN = "/console/login"
MAX_FIELDS = 20

Form = dict[str, str]


async def require_session(request: Request) -> None:
    if request.method != "GET":
        await require_same_origin(request)
        session_of(request)
    elif not Session.of(request):
        try:
            await require_admin(request)
        except HTTPException:
            wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
            location = LOGIN if wanted == HOME else f"{LOGIN}?{urlencode({'next': wanted})}"
            raise HTTPException(303, "log in first", {"location": location}) from None


async def require_same_origin(request: Request) -> None:
    """SameSite is not enough: another port of this host, the crawlers' too, is the same site."""
    if request.method == "GET":
        return
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    # The browser's own word comes first, since a proxy may have rewritten Host.
    if site:
        is_own = site == "same-origin"
    else:
        is_own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_own:
        raise HTTPException(403, "this form was sent from another site, so nothing was changed")


def session_of(request: Request) -> Session:
    if session := Session.of(request):
        return session
    raise HTTPException(401, "you are not logged in, so nothing was changed; log in and try again")


async def read_form(request: Request) -> Form:
    try:
        body = (await request.body()).decode()
        fields = parse_qsl(body, keep_blank_values=True, max_num_fields=MAX_FIELDS)
    except ValueError:
        raise BadInputError("the form cannot be read; send it from the console") from None
    return {name: storable(value).replace("\r\n", "\n").strip() for name, value in fields}


async def read_own_form(request: Request) -> Form:
    """A form that one of this session's pages held."""
    form = await read_form(request)
    if not is_same(form.pop("csrf", ""), session_of(request).csrf_token):
        raise HTTPException(403, "this form is not from your session; reload its page")
    return form
