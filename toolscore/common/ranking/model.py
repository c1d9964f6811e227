"""The MiniLM embedding model."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from toolscore.common.ranking import model_files
from toolscore.common.ranking.index import Floats

MAX_TOKENS = 256
LOADING_SECONDS = 5.0  # how long the first caller waits for the model
_NOT_INSTALLED = "is not installed (the user can run `toolscore setup`)"


class EmbeddingModel:
    """Turns text into vectors. It loads in the background, and until then callers rank by words alone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parts: tuple[Any, Any] | None = None
        self._loading: threading.Thread | None = None
        self._lock = threading.Lock()
        self._error = ""

    def is_ready(self, timeout: float = LOADING_SECONDS) -> bool:
        """Start loading, and wait up to `timeout`. A missing model is retried, so `setup` needs no restart."""
        if self._parts is None:
            with self._lock:
                if not (self._loading and self._loading.is_alive()):
                    self._loading = threading.Thread(target=self._load, name="model", daemon=True)
                    self._loading.start()
            self._loading.join(timeout)
        return self._parts is not None

    def caveat(self, pending: int = 0) -> str | None:
        """A note that says why the ranking ignores meaning, in whole or in part. None if it does not."""
        if self._parts is None:
            state = "is still loading" if (self._folder / model_files.WEIGHTS).exists() else _NOT_INSTALLED
            return f"Ranked by words alone: the embedding model {self._error or state}."
        return (
            f"{pending:,} texts are ranked by words alone: their meaning is still being indexed." if pending else None
        )

    def embed(self, text: str, max_tokens: int = MAX_TOKENS) -> Floats:
        """Embed one text. This model quantizes a batch as a whole, so batching would change the vectors."""
        assert self._parts
        tokenizer, session = self._parts
        ids = list(tokenizer.encode(text[: max_tokens * 20].encode(errors="replace").decode()).ids)
        tokens = np.array([ids[: max_tokens - 1] + ids[-1:] if len(ids) > max_tokens else ids], np.int64)
        inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        vector: Floats = mean / np.linalg.norm(mean)
        return vector

    def _load(self) -> None:
        try:
            if model_files.missing_files(self._folder):
                self._error = _NOT_INSTALLED
                return
            self._error = ""
            import onnxruntime
            from tokenizers import Tokenizer

            tokenizer = Tokenizer.from_file(str(self._folder / model_files.TOKENIZER))
            tokenizer.padding = tokenizer.truncation = None
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1  # Indexing must not take every core.
            options.log_severity_level = 3
            weights = str(self._folder / model_files.WEIGHTS)
            self._parts = tokenizer.compile(), onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        except Exception as error:
            self._error = f"could not be loaded ({str(error)[:200]})"
