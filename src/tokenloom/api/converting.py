"""The public function that writes tokens in other formats."""

from typing import Any

from tokenloom.api.tokens import open
from tokenloom.core.errors import UsageError, quoted, warn
from tokenloom.core.options import takes_options
from tokenloom.core.spelling import either, option
from tokenloom.core.wording import count
from tokenloom.formats.convert_options import ConvertOptions
from tokenloom.formats.table import FORMATS, WRITERS, module_of
from tokenloom.io.paths import local_path
from tokenloom.loading.loader import Loader, feed_of
from tokenloom.loading.mix import Mix
from tokenloom.store.dataset import Dataset, storage_of


@takes_options(ConvertOptions)
def convert(options: ConvertOptions) -> dict[str, Any]:
    """Write tokens in another format, in constant memory. Return counts and the files' paths.

    For "megatron", `out` is the common prefix of its two files. `data` may also be a `Loader` that
    has an end. Its rows are then written in their order, and the loader does not move.

    >>> data = tl.write([[1, 2, 3], [4, 5]], "data")
    >>> tl.convert(data, "web", to="megatron")["files"]
    ['web.bin', 'web.idx']
    >>> loader = tl.Loader(data, seq_len=2, global_batch_size=1, epochs=1)
    >>> tl.convert(loader, "rows.parquet", to="parquet")["rows"]
    2
    """
    from tokenloom.formats.conversion import Conversion, DatasetConversion
    from tokenloom.formats.loader_rows import LoaderConversion

    data, to, out = options.data, options.to, local_path(options.out, option("out"))
    if isinstance(data, Loader):
        conversion: Conversion = LoaderConversion(feed_of(data), options, out)
    elif isinstance(data, Mix):
        raise UsageError("A mix has no rows of its own. Convert a tl.Loader of it.")
    else:
        storage = storage_of(data if isinstance(data, Dataset) else open(data))
        others = sorted(storage.manifest.splits.keys() - {"train"})
        if storage.split == "train" and others:
            remedy = either(f'tl.open(..., split="{others[0]}")', "--split")
            warn(f"This is the train split alone. Convert {others[0]} with {remedy}.", stacklevel=3)
        conversion = DatasetConversion(storage, options, out)
    if left_out := [name for name in conversion.columns if name not in FORMATS[WRITERS[to]].keeps]:
        warn(f"{option('to', to)} has no place for {quoted(left_out)}: left out.", stacklevel=3)
    if isinstance(conversion, DatasetConversion) and (kept := conversion.storage.attribute_infos):
        remedy = either("tl.export", "`tokenloom export`")
        warn(f"The attributes {quoted(kept)} are left out. {remedy} writes them.", stacklevel=3)
    files = module_of(WRITERS[to]).write(conversion)
    if conversion.flattens_weights:
        warn(f"{option('to', to)} has only a mask: weights above 0 count as 1.", stacklevel=3)
    if conversion.has_short_rows and conversion.padding:
        warn(
            f"Short rows were filled with {count(conversion.padding, 'token')} of id "
            f"{conversion.pad_id}, which a trainer will learn. {option('to', 'parquet')} needs no "
            "padding.",
            stacklevel=3,
        )
    return {
        "format": to,
        "rows" if conversion.row else "documents": conversion.count,
        "tokens": conversion.tokens,
        "files": files,
        "padding": conversion.padding,
        "columns_left_out": left_out,
    }
