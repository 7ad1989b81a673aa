"""Who may talk to the server: only someone on this machine who has its token, and no other site in their browser."""

import secrets
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = "127.0.0.1"

# Any port will do, since a tunnel from a laptop may end on another.
_OWN_NAMES = (LOOPBACK, "localhost")
_ON_EVERY_ANSWER = {
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


@dataclass(frozen=True)
class Guard:
    """The token is in no cookie, which browsers would also send to every other server on this machine."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_ON_EVERY_ANSWER)
            await send(message)

        refusal = self._refusal(Headers(scope=scope), QueryParams(scope["query_string"]))
        await (refusal or self.app)(scope, receive, with_headers)

    def _refusal(self, headers: Headers, query: QueryParams) -> JSONResponse | None:
        host, given = headers.get("host", ""), query.get("token") or headers.get("authorization", "")
        if host.partition(":")[0] not in _OWN_NAMES:
            return JSONResponse({"error": f"This server answers only as {LOOPBACK}."}, 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return JSONResponse({"error": "This server answers only its own page."}, 403)
        if not secrets.compare_digest(given.removeprefix("Bearer ").encode(), self.token.encode()):
            return JSONResponse({"error": "The token is missing or old. Open the address that inspect printed."}, 401)
        return None
