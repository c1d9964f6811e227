"""Fetching a model that the user has named from Hugging Face. Only `toolscore setup` does this."""

import tempfile
from pathlib import Path, PurePosixPath

from toolscore.common.errors import Failure
from toolscore.common.ranking.embedding.bert_network import check_architecture
from toolscore.common.ranking.embedding.config import read_json
from toolscore.common.ranking.model_files import TOKENIZER, WEIGHTS_FILES, first_line

_SETTINGS_FILES = (
    TOKENIZER,
    "README.md",
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer_config.json",
)


def download_named(name: str, folder: Path) -> None:
    """Fetch the model's settings and one set of weights. The folder appears only once it is complete."""
    from huggingface_hub import HfApi

    hub = HfApi()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        partial = Path(scratch, "model")
        try:
            files = hub.list_repo_files(name)
            weights = next((each for each in WEIGHTS_FILES if each in files), None)
            if weights is None or TOKENIZER not in files:
                raise Failure(f"it needs {TOKENIZER}, and one of {', '.join(WEIGHTS_FILES)}")
            for each in files:
                if PurePosixPath(each).name in _SETTINGS_FILES and not each.startswith(("onnx/", "openvino/")):
                    hub.hf_hub_download(name, each, local_dir=partial)
            if not weights.endswith(".onnx"):
                check_architecture(read_json(partial / "config.json"))
            for each in files:
                if each.startswith(weights):  # A large ONNX model has a data file beside it.
                    hub.hf_hub_download(name, each, local_dir=partial)
        except Failure as failure:
            raise Failure(f"the embedding model {name} cannot be used: {failure}") from None
        except Exception as error:  # The hub's errors share no base.
            raise Failure(
                f"{name} could not be downloaded from Hugging Face ({first_line(error)}). Check the name. "
                f"If you mean a folder, write ./{name}"
            ) from None
        partial.rename(folder)
