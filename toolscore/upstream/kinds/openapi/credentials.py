"""What every request to an API carries, and no model sees."""

from dataclasses import dataclass, field

from toolscore.common.errors import Failure
from toolscore.upstream.kinds.openapi.document import ApiDocument, members
from toolscore.upstream.kinds.openapi.settings import OpenApiSettings


@dataclass
class Credentials:
    places: dict[str, dict[str, str]] = field(default_factory=lambda: {"header": {}, "query": {}, "cookie": {}})

    def __bool__(self) -> bool:
        return any(self.places.values())

    def fills(self, place: str, name: str) -> bool:
        return name.lower() in map(str.lower, self.places.get(place, ()))


def read_credentials(settings: OpenApiSettings, document: ApiDocument | None) -> Credentials:
    """With no document as yet, a key whose place only the document knows is left out."""
    found, given = Credentials(), settings.credentials
    found.places["header"].update({name: value.strip() for name, value in settings.headers.items()})
    if given and (authorization := given.authorization):
        found.places["header"]["Authorization"] = authorization
    elif given and given.key:
        named = [(place, name) for place in found.places if (name := getattr(given, place))]
        for place, name in named or ([_key_place(document)] if document else []):
            found.places[place][name] = given.key.strip()
    return found


def _key_place(document: ApiDocument) -> tuple[str, str]:
    schemes = map(members, members(members(document.data.get("components")).get("securitySchemes")).values())
    places = {(str(each.get("in")), str(each.get("name"))) for each in schemes if each.get("type") == "apiKey"}
    if len(places) == 1 and next(iter(places))[0] in ("header", "query", "cookie"):
        return places.pop()
    choices = " or ".join(f'"{place}": "{name}"' for place, name in sorted(places)) or '"header": "X-API-Key"'
    raise Failure(f'does not name one place for a key. Add one to "credentials", as in {choices}.')
