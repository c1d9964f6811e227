"""How an embedding model is to be used, as the files in its folder say.

The files are those that sentence-transformers writes. An ONNX export often leaves them out, and then its model card is
read instead.
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from toolscore.common.errors import Failure
from toolscore.common.ranking.model_files import TOKENIZER, WEIGHTS_FILES

MAX_TOKENS = 256  # enough for a passage; the time to embed a text grows faster than its length
_POOLING_KEYS = {"mean_tokens": "mean", "mean_sqrt_len_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_KNOWN_STEPS = ("Transformer", "Pooling", "Normalize")


class ModelConfig(NamedTuple):
    """What decides a text's vector, apart from the contents of the weights and the tokenizer."""

    weights: str  # a path in the model's folder
    pooling: str = "mean"  # how the vectors of the tokens become one
    query_prefix: str = ""
    text_prefix: str = ""
    max_tokens: int = MAX_TOKENS
    lowercases: bool = False
    extra_steps: tuple[str, ...] = ()  # what follows the pooling, such as "Dense"


def read_config(folder: Path) -> ModelConfig:
    weights = next((name for name in WEIGHTS_FILES if (folder / name).is_file()), None)
    if weights is None:
        raise Failure(f"it has none of {', '.join(WEIGHTS_FILES)}")
    if not (folder / TOKENIZER).is_file():
        raise Failure(f"it has no {TOKENIZER}")
    card_file = folder / "README.md"
    card = card_file.read_text("utf-8", "replace") if card_file.is_file() else ""
    steps = {each["type"].rpartition(".")[2]: each["path"] for each in read_json(folder / "modules.json")}
    settings = read_json(folder / "sentence_bert_config.json")
    limit = settings.get("max_seq_length") or read_json(folder / "tokenizer_config.json").get("model_max_length")
    query_prefix, text_prefix = _prefixes(folder, card)
    return ModelConfig(
        weights=weights,
        pooling=_pooling(read_json(folder / steps.get("Pooling", "1_Pooling") / "config.json"), card),
        query_prefix=query_prefix,
        text_prefix=text_prefix,
        max_tokens=int(min(limit or MAX_TOKENS, MAX_TOKENS)),
        lowercases=bool(settings.get("do_lower_case")),
        extra_steps=tuple(each for each in steps if each not in _KNOWN_STEPS),
    )


def read_json(path: Path) -> Any:
    """A file's value, or an empty object if there is no such file."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise Failure(f"its {path.name} is not valid JSON: {error}") from None


def _pooling(settings: dict[str, Any], card: str) -> str:
    flags = [key.removeprefix("pooling_mode_") for key, is_set in settings.items() if is_set is True]
    modes = [_POOLING_KEYS.get(flag, flag) for flag in flags if settings.get(f"pooling_mode_{flag}")]
    if named := settings.get("pooling_mode"):
        modes = [named] if isinstance(named, str) else named
    if not modes and (example := re.search(r"""pooling: ['"](mean|cls|last_token)['"]""", card)):
        modes = [example[1].replace("_", "")]
    pooling = "+".join(modes) or "mean"
    if pooling not in ("mean", "cls", "max", "lasttoken"):
        raise Failure(f"its pooling is {pooling}, and only mean, cls, max and lasttoken are supported")
    return pooling


def _prefixes(folder: Path, card: str) -> tuple[str, str]:
    """What the model was trained to see before a query, and before a text that may answer it."""
    settings = read_json(folder / "config_sentence_transformers.json")
    prompts = settings.get("prompts") or {}
    if any(prompts.values()):
        default = prompts.get(settings.get("default_prompt_name"), "")
        for_texts = (prompts[name] for name in ("document", "passage", "corpus") if prompts.get(name))
        return prompts.get("query") or default, next(for_texts, default)
    # The E5 and Nomic families name their prefixes only in the model card.
    for query, text in (("query: ", "passage: "), ("search_query: ", "search_document: ")):
        if all(re.search(f"""["'`]{prefix}""", card) for prefix in (query, text)):
            return query, text
    if re.search(r"\be5-(small|base|large)", read_json(folder / "config.json").get("_name_or_path", "")):
        return "query: ", "passage: "
    return "", ""
