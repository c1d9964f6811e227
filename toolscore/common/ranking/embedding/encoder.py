"""A loaded embedding model: its tokenizer, its network and its pooling."""

import hashlib
from pathlib import Path

import numpy as np

from toolscore.common.errors import Failure
from toolscore.common.ranking.arrays import Floats
from toolscore.common.ranking.embedding.bert_network import BertNetwork
from toolscore.common.ranking.embedding.config import ModelConfig, read_json
from toolscore.common.ranking.embedding.onnx_network import OnnxNetwork
from toolscore.common.ranking.model_files import TOKENIZER

_MAX_CHARS_PER_TOKEN = 20


class Encoder:
    """Turns a text into a vector of length 1."""

    def __init__(self, folder: Path, config: ModelConfig) -> None:
        from tokenizers import Tokenizer

        self._config = config
        weights = folder / config.weights
        is_onnx = weights.suffix == ".onnx"
        self._network = OnnxNetwork(weights) if is_onnx else BertNetwork(weights, read_json(folder / "config.json"))
        if config.extra_steps and not self._network.does_pooling:
            raise Failure(f"it has a {config.extra_steps[0]} step, so it needs an ONNX export that includes that step")
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()

    def embed_text(self, text: str) -> Floats:
        return self._embed(self._config.text_prefix + text, self._config.max_tokens)

    def embed_query(self, query: str, max_tokens: int | None = None) -> Floats:
        prefix, limit = self._config.query_prefix, self._config.max_tokens
        if max_tokens:
            limit = min(limit, max_tokens + len(prefix.split()))
        return self._embed(prefix + query, limit)

    def is_one_token(self, word: str) -> bool:
        return len(self._tokenizer.encode(word).ids) == len(self._tokenizer.encode("a").ids)

    def _embed(self, text: str, max_tokens: int) -> Floats:
        """Texts go one at a time: a quantized model scales a batch as a whole, which would change the vectors."""
        text = text[: max_tokens * _MAX_CHARS_PER_TOKEN].encode(errors="replace").decode()
        tokens = list(self._tokenizer.encode(text.lower() if self._config.lowercases else text).ids)
        if len(tokens) > max_tokens:
            tokens = tokens[: max_tokens - 1] + tokens[-1:]
        pooled = _pool(self._network.run(tokens), self._config.pooling)
        vector: Floats = pooled / np.linalg.norm(pooled)
        return vector


def fingerprint(folder: Path, config: ModelConfig) -> str:
    """A digest of all that decides the vectors. It is the same wherever the folder is, and whatever it is called."""
    digest = hashlib.sha256(repr(tuple(config)).encode())
    for path in (folder / TOKENIZER, *sorted(folder.glob(f"{config.weights}*"))):  # ONNX may have a data file
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _pool(token_vectors: Floats, pooling: str) -> Floats:
    if pooling == "cls":
        token_vectors = token_vectors[:1]
    elif pooling == "lasttoken":
        token_vectors = token_vectors[-1:]
    return np.asarray(token_vectors.max(axis=0) if pooling == "max" else token_vectors.mean(axis=0))
