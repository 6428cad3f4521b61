"""The public functions that read sources."""

from pathlib import Path

from tokenloom.api.tokens import open
from tokenloom.building.options import BuildOptions, RunOptions, TrainingOptions
from tokenloom.core.options import takes_options
from tokenloom.core.progress import notify
from tokenloom.io.urls import is_url
from tokenloom.store.dataset import Dataset


@takes_options(BuildOptions)
def build(options: BuildOptions) -> Dataset | None:
    """Tokenize files into a dataset at `out`, and return its train split.

    The same input gives the same bytes on any number of workers, and a rerun redoes only what has
    changed. The caller needs no `__main__` guard. A `part` that is not the last returns None.

    `tokenizer` may also be an object of `tokenizers` or `transformers`. A step in `clean` may also
    be a function from a text to a text, a list of texts, or `tl.Reject(reason)`. `sources` may
    also be a `Dataset` or `DatasetDict` of Hugging Face's `datasets`.

    >>> _ = open("a.jsonl", "w").write('{"text": "hi"}')
    >>> tl.build("a.jsonl", "data", tokenizer="bytes", clean=str.upper, quiet=True).text(0)
    'HI'
    """
    from tokenloom.building.build import run_build

    summary = run_build(options)
    if not options.quiet:
        notify(str(summary))
    return open(options.out) if summary.committed else None


@takes_options(RunOptions)
def clean(options: RunOptions) -> Path | str:
    """Write cleaned text as `.jsonl.zst` files, and return their folder.

    Building from that folder gives the same tokens and origins as building with the same steps.

    >>> _ = open("a.txt", "w").write("one   two")
    >>> folder = tl.clean("a.txt", "cleaned", clean="collapse-spaces", quiet=True)
    >>> tl.build(folder, "data", tokenizer="bytes", quiet=True).text(0)
    'one two'
    """
    from tokenloom.building.build import run_build

    summary = run_build(options)
    if not options.quiet:
        notify(str(summary))
    return summary.out if is_url(summary.out) else Path(summary.out)


@takes_options(TrainingOptions)
def train_tokenizer(options: TrainingOptions) -> Path:
    """Train a tokenizer that has start, end, pad, mask and hole tokens, and return its folder.

    The same text and options give the same files.

    >>> _ = open("a.txt", "w").write("abab")
    >>> folder = tl.train_tokenizer("a.txt", "tokenizer", kind="char", quiet=True)
    >>> tl.build("a.txt", "data", tokenizer=folder, quiet=True)[0].tolist()
    [0, 6, 7, 6, 7, 1]
    """
    from tokenloom.building.tokenizer_training import train_and_save

    return train_and_save(options)
