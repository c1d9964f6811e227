"""The `options` of the built-in servers, checked when the manifest is read."""

from typing import Any, Literal

from pydantic import AliasChoices, Field

from toolscore.manifest.agents import Address
from toolscore.manifest.checking import Complaint, validate
from toolscore.manifest.errors import KeyPath
from toolscore.manifest.sections import Filled, Seconds, Section
from toolscore.manifest.settings import ServerSettings
from toolscore.manifest.variables import Variables, missing

OFFICIAL_REGISTRY = "https://registry.modelcontextprotocol.io"
_NEEDS = {"searxng": "url", "brave": "key", "tavily": "key"}


class ProviderSettings(Section):
    provider: Literal["ddgs", "searxng", "brave", "tavily"] = "ddgs"
    url: Filled | None = None
    key: Filled | None = Field(None, validation_alias=AliasChoices("key", "apiKey"))
    engines: Filled | None = None


class SearchOptions(ProviderSettings):
    providers: list[Any] = Field(default_factory=list)
    folders: list[Filled] = Field(default_factory=list)
    fetch_timeout: Seconds = 30


class MemoryOptions(Section):
    scope: Literal["agent", "workspace"] = "agent"


class RegistryOptions(Section):
    use_scores: bool = True
    url: Address = OFFICIAL_REGISTRY
    token: Filled | None = None
    approve_installs: bool = True


def read_options(
    written: ServerSettings, given: Any, variables: Variables, mistakes: list[Complaint]
) -> dict[str, Any]:
    """As the server takes them."""
    complaints: list[Complaint] = []
    options: dict[str, Any] = {}
    if written.builtin == "search":
        options = _for_search(given, variables, complaints)
    elif written.builtin == "memory":
        scope = {"scope": "workspace"} if written.scope == "workspace" else {}
        options = chosen.model_dump() if (chosen := validate(MemoryOptions, {**scope, **given}, complaints)) else {}
    elif written.builtin == "registry":
        options = own.model_dump() if (own := validate(RegistryOptions, given, complaints)) else {}
    elif given and written.builtin == "human":
        complaints.append(((), 'This built-in has none. Its settings are in the top-level "approvals".'))
    elif given:
        complaints.append(((), 'This built-in has none. Its settings are in the top-level "sandbox".'))
    mistakes += [(("options", *key), text) for key, text in complaints]
    return options


def _for_search(given: dict[str, Any], variables: Variables, complaints: list[Complaint]) -> dict[str, Any]:
    if (options := validate(SearchOptions, given, complaints)) is None:
        return {}
    first = {name: getattr(options, name) for name in options.model_fields_set & ProviderSettings.model_fields.keys()}
    listed: dict[KeyPath, Any] = {(): first} if first or not options.providers else {}
    listed |= {("providers", index): each for index, each in enumerate(options.providers)}
    providers = []
    for place, each in listed.items():
        own: list[Complaint] = []
        if chosen := validate(ProviderSettings, {"provider": each} if isinstance(each, str) else each, own):
            own += _check_provider(chosen)
            providers.append({name: value.strip() for name, value in chosen.model_dump(exclude_none=True).items()})
            variables.secrets.update([chosen.key.strip()] if chosen.key else [])
        complaints += [((*place, *key), text) for key, text in own]
    folders = [variables.path(each) for each in options.folders]
    complaints += [
        (("folders", index), missing("folder", each)) for index, each in enumerate(folders) if not each.is_dir()
    ]
    return {"providers": providers, "folders": list(map(str, folders)), "fetchTimeout": options.fetch_timeout}


def _check_provider(chosen: ProviderSettings) -> list[Complaint]:
    if (needed := _NEEDS.get(chosen.provider)) and not getattr(chosen, needed):
        example = '"${secret:NAME}"' if needed == "key" else '"http://127.0.0.1:8888"'
        return [((), f'{chosen.provider} needs "{needed}", as in "{needed}": {example}.')]
    if chosen.provider == "ddgs" and (chosen.url or chosen.key):
        return [((), 'Say whose this is: "provider": "searxng", "brave" or "tavily".')]
    if chosen.url and not chosen.url.strip().startswith(("http://", "https://")):
        return [(("url",), "Expected an address that starts with http:// or https://.")]
    return []
