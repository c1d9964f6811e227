"""The embedding model that a server uses, which loads in the background."""

import threading
from pathlib import Path

from toolscore.common.errors import Failure
from toolscore.common.ranking import model_files
from toolscore.common.ranking.embedding.calibration import SAMPLE_QUERIES, calibrate
from toolscore.common.ranking.embedding.config import ModelConfig, read_config
from toolscore.common.ranking.embedding.encoder import Encoder, fingerprint
from toolscore.common.ranking.similarity import DEFAULT_SCALE, Embedding

LOADING_SECONDS = 5.0  # how long the first caller waits for the model
DEFAULT_ID = model_files.REVISION[:8]
DEFAULT_DIMENSIONS = 384
_DEFAULT_CONFIG = ModelConfig(model_files.WEIGHTS)
_NOT_INSTALLED = "is not installed (the user can run `toolscore setup`)"


class EmbeddingModel:
    """Turns text into vectors. It loads in the background, and until then callers rank by words alone.

    `setting` is the server's `options.model`, or None for the default model.
    """

    def __init__(self, folder: Path, setting: str | None = None) -> None:
        self.setting = setting
        # Vectors can be compared only if the same id made them. A chosen model's id is known once it has loaded.
        self.id = DEFAULT_ID if model_files.is_default(setting) else None
        self.dimensions = DEFAULT_DIMENSIONS
        self.text_scale = DEFAULT_SCALE  # for comparing a text with other texts
        self.sample_queries: list[Embedding] = []  # on assorted subjects; the default model needs none
        self._query_scale = DEFAULT_SCALE
        self._folder = folder
        self._encoder: Encoder | None = None
        self._loading: threading.Thread | None = None
        self._lock = threading.Lock()
        self._error = "" if folder.is_dir() else self._why_missing()  # A missing model must not be said to be loading.

    def is_ready(self, timeout: float | None = LOADING_SECONDS) -> bool:
        """Start loading, and wait up to `timeout`. A missing model is retried, so `setup` needs no restart."""
        if self._encoder is None:
            with self._lock:
                if not (self._loading and self._loading.is_alive()):
                    self._loading = threading.Thread(target=self._load, name="model", daemon=True)
                    self._loading.start()
            self._loading.join(timeout)
        return self._encoder is not None

    @property
    def problem(self) -> str | None:
        """Why the last attempt to load it failed, if it did."""
        return f"{self._label} {self._error}" if self._error else None

    def caveat(self, pending: int = 0) -> str | None:
        """A note that says why the ranking ignores meaning, in whole or in part. None if it does not."""
        if self._encoder is None:
            return f"Ranked by words alone: {self.problem or f'{self._label} is still loading'}."
        return (
            f"{pending:,} texts are ranked by words alone: their meaning is still being indexed." if pending else None
        )

    def embed_text(self, text: str) -> Embedding:
        assert self._encoder
        return Embedding(self._encoder.embed_text(text), self.text_scale)

    def embed_query(self, query: str, max_tokens: int | None = None) -> Embedding:
        assert self._encoder
        return Embedding(self._encoder.embed_query(query, max_tokens), self._query_scale)

    def is_common_word(self, word: str) -> bool:
        """Whether the model's vocabulary has it whole. Rare words, typos and nonsense are split into pieces."""
        assert self._encoder
        return self._encoder.is_one_token(word)

    @property
    def _label(self) -> str:
        return f"the embedding model {self.setting}" if self.setting else "the embedding model"

    def _why_missing(self) -> str:
        if model_files.is_installed(self._folder, self.setting):
            return ""
        is_folder = self.setting and not model_files.is_hub_name(self.setting)
        return "is not a folder that this server can see" if is_folder else _NOT_INSTALLED

    def _load(self) -> None:
        try:
            if missing := self._why_missing():
                self._error = missing
                return
            if self._error == _NOT_INSTALLED:
                self._error = ""
            self._encoder = self._open()
            self._error = ""
        except Exception as error:  # Each library raises its own types.
            self._error = f"could not be loaded ({str(error)[:300]})"

    def _open(self) -> Encoder:
        if model_files.is_default(self.setting):
            return Encoder(self._folder, _DEFAULT_CONFIG)
        config = read_config(self._folder)
        encoder = Encoder(self._folder, config)
        if config == _DEFAULT_CONFIG and not model_files.missing_files(self._folder):  # a copy of the default model
            self.id = DEFAULT_ID
            return encoder
        self._query_scale = self.text_scale = calibrate(encoder.embed_query, encoder.embed_text)
        if config.query_prefix != config.text_prefix:
            self.text_scale = calibrate(encoder.embed_text, encoder.embed_text)
        self.sample_queries = [Embedding(encoder.embed_query(each), self._query_scale) for each in SAMPLE_QUERIES]
        self.dimensions = len(self.sample_queries[0].vector)
        self.id = fingerprint(self._folder, config)
        return encoder


def check_model(folder: Path, setting: str | None) -> None:
    """Load a model, and raise a `Failure` that says why if it cannot be used."""
    model = EmbeddingModel(folder, setting)
    if not model.is_ready(None):
        raise Failure(str(model.problem))
