"""The options of `convert`."""

from dataclasses import dataclass

from tokenloom.core.errors import UsageError, one_of, whole_number
from tokenloom.core.options import PathLike, check_whole_number, option_field, set_field
from tokenloom.core.spelling import option
from tokenloom.formats.options import DATA_HELP
from tokenloom.formats.table import WRITERS
from tokenloom.loading.loader import Loader
from tokenloom.store.dataset import Dataset


@dataclass(frozen=True)
class ConvertOptions:
    data: Dataset | Loader | PathLike = option_field(metavar="DATA", help=DATA_HELP, kw_only=False)
    out: PathLike = option_field(
        metavar="PATH", help="A folder for tokenloom and tfrecord; else the file.", kw_only=False
    )
    to: str = option_field(metavar="FORMAT", help=f"{', '.join(WRITERS)}.")
    seq_len: int | None = option_field(
        None, "N", help="Write rows of N + 1 tokens, not whole documents."
    )
    shuffle: bool = option_field(False, help="Shuffle the documents or rows.")
    seed: int = option_field(0, "N", help="Decides everything that is random.")
    name: str | None = option_field(
        None, "NAME", help="The TFRecord files' name. Default: their folder's."
    )
    records_per_file: int = option_field(100_000, "N", help="For TFRecords.")
    compression: str | None = option_field(None, "gzip|zlib", help="For TFRecords.")
    overwrite: bool = option_field(False, help="Replace an earlier result.")

    def __post_init__(self) -> None:
        one_of(option("to"), self.to, WRITERS)
        check_whole_number(self, "seq_len", minimum=1)
        if self.shuffle:
            set_field(self, "seed", whole_number(option("seed"), self.seed))
        if self.to == "tfrecord":
            count = whole_number(option("records_per_file"), self.records_per_file, minimum=1)
            set_field(self, "records_per_file", count)
            method = str(self.compression or "none").lower()
            one_of(option("compression"), method, ("none", "gzip", "zlib"))
        elif self.name or self.compression:
            both = f"{option('name')} and {option('compression')}"
            raise UsageError(f"{both} are only for {option('to', 'tfrecord')}.")
