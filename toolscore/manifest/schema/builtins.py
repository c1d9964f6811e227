"""The `options` of the built-in servers, checked when the manifest is read."""

from typing import Any, Literal

from pydantic import AliasChoices, Field

from toolscore.common.ranking.model_files import is_hub_name
from toolscore.manifest.errors import KeyPath, KeyProblem
from toolscore.manifest.schema.agents import HttpAddress
from toolscore.manifest.schema.section import NonEmpty, Seconds, Section
from toolscore.manifest.schema.validation import NOT_AN_ADDRESS, validate
from toolscore.manifest.variables import Variables, describe_missing

OFFICIAL_REGISTRY = "https://registry.modelcontextprotocol.io"
BUILTINS_WITH_MODEL = ("files", "search", "memory", "registry")
_REQUIRED_KEY = {"searxng": "url", "brave": "key", "tavily": "key"}


class ProviderSettings(Section):
    """One web search provider."""

    provider: Literal["ddgs", "searxng", "brave", "tavily"] = "ddgs"
    url: NonEmpty | None = None
    key: NonEmpty | None = Field(None, validation_alias=AliasChoices("key", "apiKey"))
    engines: NonEmpty | None = None


class ModelOptions(Section):
    """The option of every built-in that ranks by meaning. It is the only one that `files` has."""

    model: NonEmpty | None = None


class SearchOptions(ProviderSettings, ModelOptions):
    """The options of the `search` built-in. The keys of `ProviderSettings` describe the first provider."""

    providers: list[Any] = Field(default_factory=list)
    folders: list[NonEmpty] = Field(default_factory=list)
    fetch_timeout: Seconds = 30


class MemoryOptions(ModelOptions):
    """The options of the `memory` built-in."""

    scope: Literal["agent", "workspace"] = "agent"


class RegistryOptions(ModelOptions):
    """The options of the `registry` built-in."""

    use_scores: bool = True
    url: HttpAddress = OFFICIAL_REGISTRY
    token: NonEmpty | None = None
    approve_installs: bool = True


def read_options(
    builtin: str, scope: str, given: Any, variables: Variables, problems: list[KeyProblem]
) -> dict[str, Any]:
    """A built-in's options in the form that it takes them. `scope` is that of its entry."""
    found: list[KeyProblem] = []
    options: dict[str, Any] = {}
    if builtin == "search":
        options = _read_search_options(given, variables, found)
    elif builtin == "memory":
        inherited = {"scope": "workspace"} if scope == "workspace" else {}
        options = _validated(MemoryOptions, {**inherited, **given}, found)
    elif builtin == "registry":
        options = _validated(RegistryOptions, given, found)
    elif builtin == "files":
        options = _validated(ModelOptions, given, found)
    elif given:
        section = "approvals" if builtin == "human" else "sandbox"
        found.append(((), f'This built-in has none. Its settings are in the top-level "{section}".'))
    model = given.get("model")
    if builtin in BUILTINS_WITH_MODEL and isinstance(model, str) and model.strip():
        options["model"] = _read_model(model.strip(), variables, found)
    problems += [(("options", *key), text) for key, text in found]
    return options


def _validated(model: type[Section], given: Any, problems: list[KeyProblem]) -> dict[str, Any]:
    options = validate(model, given, problems)
    return options.model_dump(exclude={"model"}) if options else {}


def _read_model(written: str, variables: Variables, problems: list[KeyProblem]) -> str:
    """The absolute path of a folder, or else a name on Hugging Face."""
    folder = variables.path(written)
    if not folder.is_dir():
        if is_hub_name(written):
            return written
        advice = 'Give the folder of a model, or its full name on Hugging Face, as in "intfloat/e5-small-v2".'
        problems.append((("model",), f"{describe_missing('folder', folder)} {advice}"))
    return str(folder)


def _read_search_options(given: dict[str, Any], variables: Variables, problems: list[KeyProblem]) -> dict[str, Any]:
    if (options := validate(SearchOptions, given, problems)) is None:
        return {}
    first = {name: getattr(options, name) for name in options.model_fields_set & ProviderSettings.model_fields.keys()}
    listed: dict[KeyPath, Any] = {(): first} if first or not options.providers else {}
    listed |= {("providers", index): each for index, each in enumerate(options.providers)}
    providers = []
    for place, each in listed.items():
        own: list[KeyProblem] = []
        written = {"provider": each} if isinstance(each, str) else each
        if chosen := validate(ProviderSettings, written, own):
            own += _check_provider(chosen)
            providers.append({name: value.strip() for name, value in chosen.model_dump(exclude_none=True).items()})
            if chosen.key:
                variables.secrets.add(chosen.key.strip())
        problems += [((*place, *key), text) for key, text in own]
    folders = [variables.path(each) for each in options.folders]
    problems += [
        (("folders", index), describe_missing("folder", each))
        for index, each in enumerate(folders)
        if not each.is_dir()
    ]
    return {"providers": providers, "folders": list(map(str, folders)), "fetchTimeout": options.fetch_timeout}


def _check_provider(chosen: ProviderSettings) -> list[KeyProblem]:
    if (needed := _REQUIRED_KEY.get(chosen.provider)) and not getattr(chosen, needed):
        example = '"${secret:NAME}"' if needed == "key" else '"http://127.0.0.1:8888"'
        return [((), f'{chosen.provider} needs "{needed}", as in "{needed}": {example}.')]
    if chosen.provider == "ddgs" and (chosen.url or chosen.key):
        return [((), 'Say whose this is: "provider": "searxng", "brave" or "tavily".')]
    if chosen.url and not chosen.url.strip().startswith(("http://", "https://")):
        return [(("url",), NOT_AN_ADDRESS)]
    return []
