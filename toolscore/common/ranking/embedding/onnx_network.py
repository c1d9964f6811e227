"""Running a model whose weights are an ONNX file."""

from pathlib import Path

import numpy as np

from toolscore.common.errors import Failure
from toolscore.common.ranking.arrays import Floats

_POOLED = "sentence_embedding"


class OnnxNetwork:
    """Gives a vector for each token, or one for the whole text if the graph does its own pooling."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Indexing must not take every core.
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        self._input_types = {
            each.name: np.int32 if each.type == "tensor(int32)" else np.int64 for each in self._session.get_inputs()
        }
        if unknown := self._input_types.keys() - _inputs([]).keys():
            raise Failure(f"it takes the input {min(unknown)}, which an embedding model does not")
        outputs = [each.name for each in self._session.get_outputs()]
        self.does_pooling = _POOLED in outputs
        self._output = _POOLED if self.does_pooling else outputs[0]
        if self._output == "logits":
            raise Failure("it gives logits, and not embeddings")

    def run(self, tokens: list[int]) -> Floats:
        values = _inputs(tokens)
        inputs = {name: np.array([values[name]], kind) for name, kind in self._input_types.items()}
        [[output]] = self._session.run([self._output], inputs)
        return np.atleast_2d(output).astype(np.float32, copy=False)


def _inputs(tokens: list[int]) -> dict[str, list[int]]:
    return {
        "input_ids": tokens,
        "attention_mask": [1] * len(tokens),
        "token_type_ids": [0] * len(tokens),
        "position_ids": list(range(len(tokens))),
    }
