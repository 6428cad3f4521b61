"""The public functions for data that is already tokenized."""

from collections.abc import Iterable
from typing import Any

from tokenloom.core.errors import NoSplit, UsageError
from tokenloom.core.options import PathLike, as_list
from tokenloom.formats.options import DType, OpenOptions, TokenOptions
from tokenloom.io.inputs import stat_file
from tokenloom.io.paths import location_of
from tokenloom.store import computed
from tokenloom.store.dataset import Dataset, Decode, storage_of
from tokenloom.store.manifest import MANIFEST
from tokenloom.store.native import NativeStorage
from tokenloom.store.versions import read_manifest


def open(
    path: PathLike | Iterable[PathLike],
    *,
    split: str = "train",
    tokenizer: object = None,
    dtype: DType | None = None,
    eos_id: int | None = None,
    version: str | None = None,
) -> Dataset:
    """Open a tokenloom dataset, which reads only its manifest, or another tool's tokens.

    >>> _ = tl.write([[1, 2, 0, 3, 0]], "data")
    >>> [ids.tolist() for ids in tl.open("data", eos_id=0)]
    [[1, 2, 0], [3, 0]]

    Args:
        path: A folder, file, glob or URL, or a list of them. docs/formats.md lists the formats.
        split: "train" or "val".
        tokenizer: As for `build`, for data that has none. It gives `text` and the padding id.
        dtype: The tokens' type, such as "uint16", for a file that does not record it.
        eos_id: End a document after each token with this id, for data without boundaries.
        version: A value of `Dataset.version`, to open the data as it was before a rebuild.
    """
    options = OpenOptions(
        split=split, tokenizer=tokenizer, dtype=dtype, eos_id=eos_id, version=version
    )
    return open_dataset(path, options)


def open_dataset(data: object, options: OpenOptions, *, check_ids: bool = True) -> Dataset:
    items = [None] if data is None else as_list(data)  # None is a wrong path, not an empty list
    if not (paths := [location_of(item, "The dataset") for item in items]):
        raise UsageError("The list of paths is empty. Does your glob match anything?")
    if (
        len(paths) == 1
        and options.given().keys() <= {"version"}
        and stat_file(f"{paths[0]}/{MANIFEST}")
        and not (manifest := read_manifest(paths[0], options.version)).view
    ):
        return Dataset(NativeStorage.checked(paths[0], options.split, manifest), _decoder)
    from tokenloom.formats.opening import open_storage

    return Dataset(open_storage(paths, options, check_ids=check_ids), _decoder)


def open_splits(
    data: Dataset | PathLike | Iterable[PathLike], options: TokenOptions, *, check_ids: bool = True
) -> list[Dataset]:
    """Open every split of a path. A dataset that is open already stands for itself alone."""
    given = options.given()
    if isinstance(data, Dataset):
        if given:
            raise UsageError(f"The dataset is open already. Pass {next(iter(given))}= to tl.open.")
        return [data]
    splits: list[Dataset] = []
    for name in ("train", "val", "test"):
        try:
            found = open_dataset(data, OpenOptions(split=name, **given), check_ids=check_ids)
        except NoSplit:
            if splits or name != "test":
                continue
            raise
        # A lone file of validation data also opens as "train", and must not count twice.
        if name in storage_of(found).manifest.splits or _key(found) not in map(_key, splits):
            splits.append(found)
    return splits


def _key(data: Dataset) -> tuple[str, str | None]:
    return storage_of(data).identity, data.origin(0).file if len(data) else None


def write(
    documents: Iterable[Any], out: PathLike, *, tokenizer: object = None, dtype: DType | None = None
) -> Dataset:
    """Store token ids that you already have, exactly as given, in constant memory.

    >>> data = tl.write([[104, 105], [33]], "data", tokenizer="bytes")
    >>> len(data), data.num_tokens, data.text(0)
    (2, 3, 'hi')

    Args:
        documents: Each is a sequence of ids, or a dict with "ids" and any of "weights" and
            "token_type_ids" (a value for each token) and "features" (one vector). With
            "chosen_length" or "label" (one number) they are preferences: see docs/preferences.md.
        out: A new or empty folder, or a dataset to replace.
        tokenizer: As for `build`. It is recorded for `text` and for checks; no token is added.
        dtype: "uint16" or "uint32". By default the narrower, if the ids fit.
    """
    from tokenloom.building.token_ids import write_ids
    from tokenloom.tokenization.tokenizer import load_tokenizer

    loaded = None if tokenizer is None else load_tokenizer(tokenizer, strict=False)
    write_ids(documents, location_of(out, "out"), loaded, dtype)
    return open(out)


def _decoder(definition: str, bos: int | None, eos: int | None) -> Decode:
    from tokenloom.tokenization.tokenizer import make_decoder

    return make_decoder(definition, bos, eos)


def _computer() -> computed.Computer:
    from tokenloom.curation.computed import TextAttributes

    return TextAttributes()


computed.load_computer = _computer
