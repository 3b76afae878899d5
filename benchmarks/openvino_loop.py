"""A peer of `teacher_peers.py`: the plain export in OpenVINO, quantised to int8 by NNCF.

Run in the peers' environment as `openvino_loop.py FOLDER CALIBRATION.tsv THREADS`. It answers each line
of stdin, a JSON list of texts, with the list of their labels' indexes. The rows are sorted by length, and
each thread takes batches of its own.
"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import openvino
from tokenizers import Tokenizer

BATCH_TOKENS, CALIBRATION_ROWS = 512, 300


def inputs(model, rows):
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    width = max(map(len, rows))
    return {
        name: np.array([getattr(row, fields[name]) + [0] * (width - len(row)) for row in rows])
        for name in (each.any_name for each in model.inputs)
    }


def quantize(folder, calibration, tokenizer):
    import nncf

    model = openvino.convert_model(folder / "model.onnx")
    lines = calibration.read_text("utf-8").splitlines()[1 : CALIBRATION_ROWS + 1]
    samples = [inputs(model, [tokenizer.encode(line.partition("\t")[0])]) for line in lines]
    quantized = nncf.quantize(model, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER)
    openvino.save_model(quantized, folder / "int8.xml", compress_to_fp16=False)


def label(model, queue, rows):
    batches = [[]]
    for index in sorted(range(len(rows)), key=lambda index: len(rows[index])):
        if batches[-1] and (len(batches[-1]) + 1) * len(rows[index]) > BATCH_TOKENS:
            batches.append([])
        batches[-1].append(index)
    labels = np.empty(len(rows), int)
    queue.set_callback(lambda done, batch: labels.put(batch, done.get_output_tensor(0).data.argmax(axis=1)))
    for batch in batches:
        queue.start_async(inputs(model, [rows[index] for index in batch]), batch)
    queue.wait_all()
    return labels.tolist()


def main():
    folder, calibration, threads = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    if not (folder / "int8.xml").exists():
        with redirect_stdout(sys.stderr):
            quantize(folder, calibration, tokenizer)
    settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": threads, "ENABLE_HYPER_THREADING": True}
    model = openvino.compile_model(folder / "int8.xml", "CPU", settings)
    queue = openvino.AsyncInferQueue(model)
    for line in sys.stdin:
        print(json.dumps(label(model, queue, tokenizer.encode_batch(json.loads(line)))), flush=True)


if __name__ == "__main__":
    main()
