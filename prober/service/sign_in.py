"""The cookie that stands for the token in a browser. It holds no part of the token, and a new token ends it."""

import hmac

from starlette.requests import Request
from starlette.responses import Response

_SECONDS = 7 * 86_400


def sign_in(response: Response, token: str, now: float, *, secure: bool) -> None:
    value = _value(token, str(int(now) + _SECONDS))
    # Lax, so that a link to a report opens. The guard refuses whatever else another site sends.
    response.set_cookie(_name(token), value, max_age=_SECONDS, httponly=True, samesite="lax", secure=secure)


def sign_out(response: Response, token: str) -> None:
    response.delete_cookie(_name(token))


def is_signed_in(request: Request, token: str, now: float) -> bool:
    given = request.cookies.get(_name(token), "")
    ends = given.partition(".")[0]
    return hmac.compare_digest(given.encode(), _value(token, ends).encode()) and int(ends) > now


def _name(token: str) -> str:
    """Cookies ignore ports, so two services on one host need different names."""
    return f"prober-{_signed(token, 'name')[:6]}"


def _value(token: str, ends: str) -> str:
    return f"{ends}.{_signed(token, f'until {ends}')}"


def _signed(token: str, text: str) -> str:
    return hmac.new(token.encode(), text.encode(), "sha256").hexdigest()
