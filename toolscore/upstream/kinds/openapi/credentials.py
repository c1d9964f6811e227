"""The credentials that every request to an API carries, and that no model sees."""

from dataclasses import dataclass, field

from toolscore.common.errors import Failure
from toolscore.upstream.kinds.openapi.document import ApiDocument, members
from toolscore.upstream.kinds.openapi.settings import OpenApiSettings


@dataclass
class Credentials:
    """The names and values to send, by their place in a request: header, query or cookie."""

    places: dict[str, dict[str, str]] = field(default_factory=lambda: {"header": {}, "query": {}, "cookie": {}})

    def __bool__(self) -> bool:
        return any(self.places.values())

    def fills(self, place: str, name: str) -> bool:
        """Whether a credential goes there, so that no argument may."""
        return name.lower() in map(str.lower, self.places.get(place, ()))


def read_credentials(settings: OpenApiSettings, document: ApiDocument | None) -> Credentials:
    """Without a document, a key is left out if only the document knows where it goes."""
    found = Credentials()
    given = settings.credentials
    found.places["header"].update({name: value.strip() for name, value in settings.headers.items()})
    if given and (authorization := given.authorization):
        found.places["header"]["Authorization"] = authorization
    elif given and given.key:
        named = [(place, name) for place in found.places if (name := getattr(given, place))]
        if not named and document:
            named = [_key_place(document)]
        for place, name in named:
            found.places[place][name] = given.key.strip()
    return found


def _key_place(document: ApiDocument) -> tuple[str, str]:
    schemes = map(members, members(members(document.data.get("components")).get("securitySchemes")).values())
    places = {(str(each.get("in")), str(each.get("name"))) for each in schemes if each.get("type") == "apiKey"}
    if len(places) == 1 and next(iter(places))[0] in ("header", "query", "cookie"):
        return places.pop()
    choices = " or ".join(f'"{place}": "{name}"' for place, name in sorted(places)) or '"header": "X-API-Key"'
    raise Failure(f'does not name one place for a key. Add one to "credentials", as in {choices}.')
