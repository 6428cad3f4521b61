"""`FastText`: a fastText classifier as a function for `annotate`."""

import os
import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tokenloom.cleaning.functions import Step
from tokenloom.core.errors import UsageError, one_of, quoted
from tokenloom.core.options import PathLike

_HEADER = struct.Struct("<2ii24xi24x8xi")
"""A model's magic number, version, dimension, kind and number of labels."""
_MAGIC, _SUPERVISED = 793712314, 3
_CENTROIDS = 256


class FastText(Step):
    """A function for `tl.annotate` that gives each text a fastText classifier's probability.

    `path` is a `.bin` or `.ftz` file, and `label` is one of its labels, with or without
    `__label__`. Another label or a changed file scores everything again, and a moved file does not.
    It needs the `fasttext` extra.

    >>> import fasttext
    >>> _ = open("train.txt", "w").write("__label__spam buy now\\n__label__ham dear friend\\n" * 99)
    >>> fasttext.train_supervised("train.txt", lr=1, thread=1, verbose=0).save_model("spam.bin")
    >>> data = tl.write([list(b"dear friend"), list(b"buy now")], "data", tokenizer="bytes")
    >>> data = tl.annotate(data, "spam", tl.FastText("spam.bin", "spam"), quiet=True)
    >>> data.where("spam > 0.5").text(0)
    'buy now'
    """

    __module__ = "tokenloom"

    def __init__(self, path: PathLike, label: str) -> None:
        super().__init__(fasttext_probabilities, [path])
        labels = self._model().get_labels()
        by_name = {name.removeprefix("__label__"): name for name in labels}
        if label not in labels:
            label = by_name[one_of(f"The label of {path}", label, sorted(by_name))]
        self.function = partial(fasttext_probabilities, label)

    def __call__(self, texts: Sequence[str]) -> list[float]:
        if isinstance(texts, str):
            raise UsageError(f"tl.FastText takes a list of texts, not {quoted([texts])}.")
        return list(self.function(self._model(), texts))

    def _model(self) -> Any:
        path = self.depends[0]
        try:
            stat = path.stat()
            return _load(path, (stat.st_ino, stat.st_size, stat.st_ctime_ns))
        except OSError as error:
            raise UsageError(f"{path}: cannot read the fastText model: {error.strerror}.") from None


def fasttext_probabilities(label: str, model: Any, texts: Sequence[str]) -> list[float]:
    """Score texts. fastText would stop reading each at a line feed, or at its own mark for one."""
    found = (model.predict(text.replace("\n", " ").replace("</s>", " "), k=-1) for text in texts)
    # It leaves out labels that are very unlikely, and adds a little to the others.
    return [min(float(dict(zip(*pairs, strict=True)).get(label, 0)), 1.0) for pairs in found]


@lru_cache(1)
def _load(path: Path, stamp: object) -> Any:
    """Load a model once for each `stamp` of its file."""
    try:
        import fasttext
    except ImportError:
        raise UsageError(
            "A fastText classifier needs its library. Run: pip install 'tokenloom[fasttext]'"
        ) from None
    _require_whole_classifier(path)
    try:
        return fasttext.load_model(str(path))
    except (ValueError, RuntimeError, MemoryError) as error:
        raise UsageError(f"{path}: fastText cannot load it: {error}") from None


def _require_whole_classifier(path: Path) -> None:
    """Check the file's start and end, since fastText may read past the end of a cut-off file."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        header = file.read(_HEADER.size).ljust(_HEADER.size)
        magic, _, dimension, kind, labels = _HEADER.unpack(header)
        if magic != _MAGIC:
            raise UsageError(f"{path} is no fastText model. Pass a .bin or .ftz file.")
        if kind != _SUPERVISED:
            raise UsageError(f"{path} holds word vectors. Pass a supervised fastText model.")
        # The file ends in one of these: the output matrix, its quantizer, or that of its norms.
        for floats, start in (
            (labels * dimension, struct.pack("<2q", labels, dimension)),
            (_CENTROIDS * dimension, struct.pack("<i", dimension)),
            (_CENTROIDS, struct.pack("<4i", 1, 1, 1, 1)),
        ):
            if 0 < (place := size - 4 * floats - 16) < size:
                file.seek(place)
                if file.read(len(start)) == start:
                    return
    raise UsageError(f"{path}: the fastText model is cut off or damaged. Fetch it again.")
