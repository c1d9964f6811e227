"""Where the embedding model is kept, and fetching it. Only `toolscore setup` fetches."""

import hashlib
import os
import tempfile
from pathlib import Path

from toolscore.common.errors import Failure
from toolscore.common.files import write_atomically

VARIABLE = "TOOLSCORE_MODEL_DIR"
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
TOKENIZER = "tokenizer.json"
WEIGHTS = "onnx/model_quantized.onnx"
_DIGESTS = {
    TOKENIZER: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    WEIGHTS: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}


def model_folder() -> Path:
    if chosen := os.environ.get(VARIABLE):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("toolscore", appauthor=False) / "all-MiniLM-L6-v2"


def missing_files(folder: Path) -> list[str]:
    """The model's files that are absent or differ. Stored vectors are valid only for the exact same model."""

    def digest(path: Path) -> str | None:
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None

    return [name for name, wanted in _DIGESTS.items() if digest(folder / name) != wanted]


def download(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    with tempfile.TemporaryDirectory() as scratch:
        for name in missing_files(folder):
            try:
                fetched = hf_hub_download(REPOSITORY, name, revision=REVISION, cache_dir=scratch, token=False)
            except Exception as error:  # its errors share no base
                reason = str(error).strip().splitlines()[0][:200] if str(error).strip() else type(error).__name__
                raise Failure(f"{name} of {REPOSITORY} could not be downloaded from Hugging Face ({reason})") from None
            write_atomically(folder / name, Path(fetched).read_bytes())
    if wrong := missing_files(folder):
        raise Failure(f"what was downloaded as {wrong[0]} is not the expected file")
