"""The option `bos`: a token at the start of every row."""

from collections.abc import Container

import numpy as np

from tokenloom.core.arrays import Mask
from tokenloom.core.errors import UsageError
from tokenloom.loading.batch import Batch, padding_of
from tokenloom.loading.corpus import Corpus

_NAMES = ("[CLS]", "<s>", "<cls>", "<bos>")


def start_id(choice: bool | int, corpus: Corpus) -> int | None:
    """Resolve `bos`. True means the token that begins each document, or else `[CLS]`."""
    if choice is False:
        return None
    info = corpus.tokenizer
    if choice is not True:
        if choice >= (limit := info.vocab_size if info else 1 << 31):
            raise UsageError(f"bos={choice} is not one of the {limit:,} ids.")
        return choice
    choices = [info.bos_id, *map(info.special.get, _NAMES)] if info else []
    if (found := next((id_ for id_ in choices if id_ is not None), None)) is None:
        example = (
            f", such as bos={info.eos_id} for its EOS" if info and info.eos_id is not None else ""
        )
        raise UsageError(f"The data has no BOS or [CLS] token. Pass an id for bos{example}.")
    return found


def lacks_start(batch: Batch, bos: int) -> Mask:
    """Tell which rows have a first token, and it is not `bos`."""
    return np.asarray((batch["segment_ids"][:, 0] > 0) & (batch["input_ids"][:, 0] != bos))


def with_start(
    batch: Batch, bos: int, pad_id: int, others: Container[str], lacked: Mask | None
) -> Batch:
    """Make each row a cell wider, and put `bos` first unless it is there, or the row is padding.

    The new token has no target, since the token after it is a target of another row.
    `others` names the arrays that are not aligned with `input_ids`. `lacked` is the result of
    `lacks_start` before a ban, since a row must move as it would have without the ban.
    """
    segments, moves = batch["segment_ids"], lacks_start(batch, bos)
    firsts, first_segments = np.where(moves, bos, pad_id), np.where(moves, segments[:, 0], -1)
    if lacked is not None:
        moves |= lacked & (segments[:, 0] == 0)
    stays, wider = np.flatnonzero(~moves), {}
    for key in (key for key in batch if key not in others):
        rows, fill = batch[key], padding_of(key, pad_id)
        wider[key] = cells = np.empty((len(rows), rows.shape[1] + 1), rows.dtype)
        cells[:, 1:] = rows
        if key == "position_ids":
            cells[:, 1:] += segments == first_segments[:, None]
        is_copied = key in ("segment_ids", "token_type_ids")
        cells[:, 0] = firsts if key == "input_ids" else rows[:, 0] if is_copied else fill
        cells[stays, :-1], cells[stays, -1] = rows[stays], fill
    return batch | wider
