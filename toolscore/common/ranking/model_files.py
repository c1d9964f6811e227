"""Where embedding models are kept, and fetching the default one. Only `toolscore setup` fetches.

A model's "setting" is a server's `options.model`: a name on Hugging Face, a folder, or None for the default model.
"""

import hashlib
import os
import re
import tempfile
from pathlib import Path

from toolscore.common.errors import Failure
from toolscore.common.files import write_atomically

VARIABLE = "TOOLSCORE_MODEL_DIR"
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
TOKENIZER = "tokenizer.json"
WEIGHTS = "onnx/model_quantized.onnx"
WEIGHTS_FILES = (WEIGHTS, "onnx/model.onnx", "model_quantized.onnx", "model.onnx", "model.safetensors")  # best first
_DIGESTS = {
    TOKENIZER: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    WEIGHTS: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}


def is_hub_name(setting: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", setting, re.ASCII) is not None


def is_default(setting: str | None) -> bool:
    return setting in (None, REPOSITORY)


def model_folder(setting: str | None = None) -> Path:
    if setting and not is_hub_name(setting):
        return Path(setting).expanduser().absolute()
    if is_default(setting) and (chosen := os.environ.get(VARIABLE)):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    cache = platformdirs.user_cache_path("toolscore", appauthor=False)
    return cache / "all-MiniLM-L6-v2" if is_default(setting) else cache / "models" / str(setting).replace("/", "--")


def is_installed(folder: Path, setting: str | None) -> bool:
    return not missing_files(folder) if is_default(setting) else folder.is_dir()


def missing_files(folder: Path) -> list[str]:
    """The default model's files that are absent or differ. Stored vectors are valid only for the exact same model."""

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
                reason = first_line(error)
                raise Failure(f"{name} of {REPOSITORY} could not be downloaded from Hugging Face ({reason})") from None
            write_atomically(folder / name, Path(fetched).read_bytes())
    if wrong := missing_files(folder):
        raise Failure(f"what was downloaded as {wrong[0]} is not the expected file")


def first_line(error: Exception) -> str:
    return str(error).strip().splitlines()[0][:200] if str(error).strip() else type(error).__name__
