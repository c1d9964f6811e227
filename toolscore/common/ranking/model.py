"""MiniLM, loaded in the background. Until it is there, callers rank by words and say so."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from toolscore.common.ranking import model_files
from toolscore.common.ranking.index import Floats

MAX_TOKENS = 256
LOADING_SECONDS = 5.0  # that a first caller waits
_NOT_INSTALLED = "is not installed (the user can run `toolscore setup`)"


class EmbeddingModel:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parts: tuple[Any, Any] | None = None
        self._loading: threading.Thread | None = None
        self._starting = threading.Lock()
        self._error = ""

    def is_ready(self, timeout: float = LOADING_SECONDS) -> bool:
        """A model that was missing is looked for again, so that `toolscore setup` needs no restart."""
        if self._parts is None:
            with self._starting:
                if not (self._loading and self._loading.is_alive()):
                    self._loading = threading.Thread(target=self._load, name="model", daemon=True)
                    self._loading.start()
            self._loading.join(timeout)
        return self._parts is not None

    def caveat(self, pending: int = 0) -> str | None:
        """Why a ranking is not wholly by meaning too, if it is not."""
        if self._parts is None:
            so_far = "is still loading" if (self._folder / model_files.WEIGHTS).exists() else _NOT_INSTALLED
            return f"Ranked by words alone: the embedding model {self._error or so_far}."
        return (
            f"{pending:,} texts are ranked by words alone: their meaning is still being indexed." if pending else None
        )

    def embed(self, text: str, max_tokens: int = MAX_TOKENS) -> Floats:
        """One at a time: this model scales its numbers for a whole batch, so a vector would depend on its company."""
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
            options.intra_op_num_threads, options.log_severity_level = 1, 3  # indexing must not take every core
            weights = str(self._folder / model_files.WEIGHTS)
            self._parts = tokenizer.compile(), onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        except Exception as error:
            self._error = f"could not be loaded ({str(error)[:200]})"
