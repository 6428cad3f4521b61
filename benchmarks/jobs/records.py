"""`records JOB ARGUMENT...`: reading and writing TFRecords, by us and by TensorFlow."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

LENGTH = 2049


def reader_ours(folder: str) -> Callable[[], int]:
    from tokenloom.compat.gptj import TFRecordNewInputs

    loader = TFRecordNewInputs(next(Path(folder).glob("*.index")), (32,), LENGTH - 1)
    return lambda: sum(batch.size for batch in loader.sample_once())


def reader_examples(folder: str) -> Callable[[], int]:
    from tokenloom.formats.tfrecord import read

    paths = sorted(Path(folder).glob("*.tfrecords"))
    return lambda: sum(len(example["text"]) for path in paths for example in read(path))


def reader_tensorflow(folder: str) -> Callable[[], int]:
    import tensorflow as tf

    paths, tune = sorted(map(str, Path(folder).glob("*.tfrecords"))), tf.data.AUTOTUNE
    features = {"text": tf.io.FixedLenFeature([LENGTH], tf.int64)}
    batches = tf.data.TFRecordDataset(paths, buffer_size=1 << 20).batch(32)
    batches = batches.map(lambda records: tf.io.parse_example(records, features)["text"], tune)
    return lambda: sum(batch.size for batch in batches.prefetch(tune).as_numpy_iterator())


def _rows(flat: str, count: str) -> np.ndarray:
    tokens = np.fromfile(f"{flat}/tokens.bin", np.uint16, int(count) * LENGTH)
    return tokens[: len(tokens) // LENGTH * LENGTH].reshape(-1, LENGTH)


def writer_ours(flat: str, count: str, out: str) -> Callable[[], int]:
    from tokenloom.formats.tfrecord import write

    rows = _rows(flat, count)
    return lambda: LENGTH * write(out, ({"text": row} for row in rows))


def _write_by_tensorflow(out: str, rows: Iterable[list[int]]) -> int:
    import tensorflow as tf

    tokens = 0
    with tf.io.TFRecordWriter(out) as writer:
        for row in rows:
            text = tf.train.Feature(int64_list=tf.train.Int64List(value=row))
            example = tf.train.Example(features=tf.train.Features(feature={"text": text}))
            writer.write(example.SerializeToString())
            tokens += len(row)
    return tokens


def writer_tensorflow(flat: str, count: str, out: str) -> Callable[[], int]:
    rows = _rows(flat, count)
    return lambda: _write_by_tensorflow(out, (row.tolist() for row in rows))


def script(folder: str, tokenizer: str, out: str) -> Callable[[], int]:
    """A loop of ftfy, `tokenizers` and TensorFlow."""
    import ftfy
    import tokenizers

    from benchmarks.corpus import Corpus

    def rows() -> Iterable[list[int]]:
        engine, stream = tokenizers.Tokenizer.from_file(tokenizer), []
        for text in Corpus(Path(folder)).texts():
            ids = [*engine.encode(ftfy.fix_text(text, normalization="NFKC")).ids, 50256]
            stream += ids if len(ids) >= 100 else []
            whole = len(stream) // LENGTH * LENGTH
            yield from (stream[at : at + LENGTH] for at in range(0, whole, LENGTH))
            stream = stream[whole:]

    return lambda: _write_by_tensorflow(out, rows())


if __name__ == "__main__":
    work = globals()[sys.argv[1]](*sys.argv[2:])
    if sys.argv[1] != "script":
        work()  # imports, compiling and autotuning are not timed
        if sys.argv[1].startswith("writer"):
            Path(sys.argv[-1]).unlink()
    started = time.perf_counter()
    tokens = work()
    print(json.dumps({"tokens": tokens, "seconds": time.perf_counter() - started}))
