"""The baseline of the teacher benchmarks: a plain fp32 ONNX export, in a loop or served by mosec.

Run as a script in the peers' environment, it is that server: `plain_onnx.py FOLDER THREADS --port N`.
"""

import inspect
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


def export(model, work):
    """The folder of the model's export, which is made on the first call."""
    folder = work / f"plain-{Path(model).name}"
    if (folder / "tokenizer.json").exists():
        return folder
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    classifier = AutoModelForSequenceClassification.from_pretrained(model, attn_implementation="eager")
    example = dict(tokenizer(["a fine film", "dull"], padding=True, return_tensors="pt"))
    if "token_type_ids" not in inspect.signature(classifier.forward).parameters:
        example.pop("token_type_ids", None)
    free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    folder.mkdir(parents=True, exist_ok=True)
    shapes = dict.fromkeys(example, free)
    torch.onnx.export(
        classifier, (), folder / "model.onnx", kwargs=example, dynamic_shapes=shapes, verbose=False
    )
    tokenizer(["a"], padding=True, truncation=True)  # sets both in the file that is saved next
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    return folder


class PlainModel:
    def __init__(self, folder, threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def logits(self, texts):
        rows = self.tokenizer.encode_batch(texts)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        inputs = {
            each.name: np.array([getattr(row, fields[each.name]) for row in rows])
            for each in self.session.get_inputs()
        }
        return self.session.run(None, inputs)[0]


if __name__ in ("__main__", "__mp_main__"):  # mosec's workers import this file under the second name
    import mosec

    class Worker(mosec.Worker):
        """Each request is one batch: joining requests in arrival order would only add padding."""

        def __init__(self):
            super().__init__()
            self.model = PlainModel(Path(sys.argv[1]), int(sys.argv[2]))

        def forward(self, request):
            return self.model.logits(request["texts"]).tolist()

    if __name__ == "__main__":
        server = mosec.Server()
        server.append_worker(Worker, timeout=600)
        server.run()
