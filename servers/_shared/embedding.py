"""The embedding model of a built-in server."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toolscore import ToolError
from toolscore.common.ranking.embedding.model import EmbeddingModel
from toolscore.common.ranking.model_files import model_folder
from toolscore.common.ranking.similarity import Embedding
from toolscore.common.workspace import WorkspaceEnv


def server_model(env: WorkspaceEnv, options: Mapping[str, Any]) -> EmbeddingModel:
    setting = options.get("model")
    return EmbeddingModel(Path(env.model) if env.model else model_folder(setting), setting)


def embed_query(model: EmbeddingModel, query: str) -> Embedding | None:
    """None if words alone have to do. If the user chose the model, it is an error that it cannot be used."""
    if model.is_ready():
        return model.embed_query(query)
    if model.setting and model.problem:
        raise ToolError(f'Nothing was searched: {model.problem}. Tell the user to check "options.model".')
    return None
