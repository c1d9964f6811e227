"""Running a BERT or MPNet model from its safetensors file with numpy, for models that have no ONNX export."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from toolscore.common.errors import Failure
from toolscore.common.ranking.arrays import Floats

_NUMBER_TYPES = {"F32": "<f4", "F16": "<f2"}
# MPNet is BERT with other names for these weights, and with a bias for the distance between two tokens.
_MPNET_NAMES = {
    "attention.attn.q.": "attention.self.query.",
    "attention.attn.k.": "attention.self.key.",
    "attention.attn.v.": "attention.self.value.",
    "attention.attn.o.": "attention.output.dense.",
    "attention.LayerNorm.": "attention.output.LayerNorm.",
}
_MPNET_FIRST_POSITION = 2
_WORDS = "embeddings.word_embeddings.weight"


def check_architecture(config: dict[str, Any]) -> None:
    """Raise a `Failure` unless `BertNetwork` can run the model with this config.json."""
    kind = config.get("model_type", "unknown")
    is_standard = config.get("hidden_act") == "gelu" and config.get("position_embedding_type", "absolute") == "absolute"
    if kind not in ("bert", "mpnet") or not is_standard:
        raise Failure(
            f"its architecture is {kind}, and only standard BERT and MPNet models run from safetensors, so it needs "
            "an ONNX export (`optimum-cli export onnx --model NAME FOLDER` makes one)"
        )


class BertNetwork:
    """Gives a vector for each token. `config` is the model's config.json."""

    does_pooling = False

    def __init__(self, path: Path, config: dict[str, Any]) -> None:
        check_architecture(config)
        self._config = config
        self._is_mpnet = config["model_type"] == "mpnet"
        self._weights = {_bert_name(name): weights for name, weights in _read_safetensors(path).items()}
        if _WORDS not in self._weights:
            raise Failure("its weights are not those of a sentence embedding model in 16-bit or 32-bit floats")

    def run(self, tokens: list[int]) -> Floats:
        weights = self._weights
        positions = np.arange(len(tokens)) + (_MPNET_FIRST_POSITION if self._is_mpnet else 0)
        states = weights[_WORDS][tokens] + weights["embeddings.position_embeddings.weight"][positions]
        if not self._is_mpnet:
            states += weights["embeddings.token_type_embeddings.weight"][0]
        states = self._normalize(states, "embeddings")
        bias = self._distance_bias(len(tokens)) if self._is_mpnet else np.zeros(1, np.float32)
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            attended = self._attend(states, f"{layer}.attention.self", bias)
            states += self._linear(attended, f"{layer}.attention.output.dense")
            states = self._normalize(states, f"{layer}.attention.output")
            widened = _gelu(self._linear(states, f"{layer}.intermediate.dense"))
            states += self._linear(widened, f"{layer}.output.dense")
            states = self._normalize(states, f"{layer}.output")
        return states

    def _attend(self, states: Floats, name: str, bias: Floats) -> Floats:
        by_head = (len(states), self._config["num_attention_heads"], -1)
        queries, keys, values = (
            self._linear(states, f"{name}.{part}").reshape(by_head).swapaxes(0, 1) for part in ("query", "key", "value")
        )
        scores = queries @ keys.swapaxes(1, 2) / math.sqrt(queries.shape[-1]) + bias
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        shares /= shares.sum(axis=-1, keepdims=True)
        attended: Floats = (shares @ values).swapaxes(0, 1).reshape(states.shape)
        return attended

    def _distance_bias(self, length: int) -> Floats:
        """MPNet has 16 buckets for each direction: 8 for exact distances, and 8 that widen up to a distance of 128."""
        offsets = np.arange(length) - np.arange(length)[:, None]
        distances = np.abs(offsets)
        far = 8 + (2 * np.log2(np.maximum(distances, 8) / 8)).astype(int)
        buckets = np.where(distances < 8, distances, np.minimum(far, 15)) + 16 * (offsets > 0)
        bias: Floats = self._weights["encoder.relative_attention_bias.weight"][buckets]
        return bias.transpose(2, 0, 1)

    def _linear(self, states: Floats, name: str) -> Floats:
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normalize(self, states: Floats, name: str) -> Floats:
        centred = states - states.mean(axis=-1, keepdims=True)
        scaled: Floats = centred / np.sqrt(centred.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        return scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]


def _gelu(values: Floats) -> Floats:
    """The usual approximation, since numpy has no error function."""
    result: Floats = 0.5 * values * (1 + np.tanh(math.sqrt(2 / math.pi) * values * (1 + 0.044715 * values * values)))
    return result


def _bert_name(name: str) -> str:
    for mpnet, bert in _MPNET_NAMES.items():
        name = name.replace(mpnet, bert)
    return name


def _read_safetensors(path: Path) -> dict[str, Floats]:
    """The file is mapped and not read, since most of a multilingual model is vectors of words that never come up."""
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    if start > len(data):
        raise Failure(f"its {path.name} is damaged, or is only a Git LFS pointer")
    tensors = {}
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if number_type := _NUMBER_TYPES.get(entry.get("dtype")):
            first, end = entry["data_offsets"]
            stored = data[start + first : start + end].view(number_type).reshape(entry["shape"])
            tensors[name] = np.require(stored, np.float32, ["ALIGNED"])
    return tensors
