"""The output for DialoGPT's dialogues: turns joined by the EOS, with weights and turn numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.building.keys import settings_of
from tokenloom.building.options import DialogueOptions
from tokenloom.building.outputs.base import Processed
from tokenloom.building.outputs.conversations import ConversationOutput, clean_messages
from tokenloom.building.outputs.text import Encoded
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.errors import UsageError
from tokenloom.core.records import Block, Texts
from tokenloom.core.spelling import option
from tokenloom.store.manifest import COLUMNS, ColumnInfo
from tokenloom.tokenization.engines.base import Frame

FIELDS = ("turns", "weights")
_UNENCODABLE = 1 << 40
"""Stands for the size of a turn that is too long to encode."""


@dataclass(frozen=True)
class DialogueOutput(ConversationOutput):
    dialogues: DialogueOptions

    def __post_init__(self) -> None:
        if self.tokenizer.eos_id is None:
            raise UsageError(
                f"Each turn of a dialogue ends with the EOS. Leave out {option('eos', 'none')}."
            )

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return {name: COLUMNS[name] for name in ("token_type_ids", "weights")}

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | settings_of(self.dialogues)

    def process(self, block: Block, cleaner: Cleaner) -> Processed:
        done, eos = Processed(block.counts), np.array([self.tokenizer.eos_id])
        dialogues = list(self._cleaned(block, cleaner))
        all_turns = Texts.from_strings(turn for _, turns, _ in dialogues for turn in turns)
        turn_ids, refused = self._encoder.encode(all_turns, Frame())
        with_eos = turn_ids.lengths + 1
        with_eos[refused] = _UNENCODABLE
        all_ids, all_sizes = iter(turn_ids.apart()), iter(with_eos.tolist())
        parts: list[Any] = []
        owners, texts, own_texts, lengths = [], [], [], []
        table = []  # a row describes one turn
        for owner, turns, weights in dialogues:
            encoded, sizes = [next(all_ids) for _ in turns], [next(all_sizes) for _ in turns]
            pieces, whole = list(self._pieces(sizes, weights)), "\n".join(turns)
            done.counts.added += max(len(pieces) - 1, 0)
            if not pieces:
                done.counts.dropped["nothing to learn"] += 1
            for piece in pieces:
                if piece is None or _UNENCODABLE in sizes[piece.start : piece.stop]:
                    done.counts.dropped["turn too long"] += 1
                    continue
                parts += [part for turn in piece for part in (encoded[turn], eos)]
                table += [(sizes[t], weights[t] if n else 0, n) for n, t in enumerate(piece)]
                lengths.append(sum(sizes[piece.start : piece.stop]))
                owners.append(owner)
                texts.append(whole)
                own_texts.append("\n".join(turns[piece.start : piece.stop]))
        if owners:
            turn_sizes, turn_weights, turn_numbers = np.array(table).T
            counts = turn_sizes.astype(int)
            types = turn_numbers.astype(np.int32).repeat(counts)
            types[np.cumsum(counts) - 1] += 1  # an EOS opens the next turn
            columns: dict[str, Any] = {"weights": turn_weights.astype(np.float32).repeat(counts)}
            ids = np.concatenate(parts, dtype=self.tokenizer.dtype, casting="unsafe")
            block, columns["token_type_ids"] = block.take(owners), types
            made = Encoded.of(block, ids, np.array(lengths), per_token=columns)
            self._keep(block, made, texts, Texts.from_strings(own_texts), done)
        return done

    def _cleaned(
        self, block: Block, cleaner: Cleaner
    ) -> Iterator[tuple[int, list[str], list[float]]]:
        """Yield each dialogue's index, and its turns and weights in their final order."""
        reverse, count = self.dialogues.reverse, 2 if self.dialogues.two_turn else None
        for i, record in enumerate(block.fields):
            turns, weights = record["turns"], record["weights"]
            if not weights[-1]:
                turns, weights = turns[:-1], weights[:-1]
            step = -1 if reverse else 1
            turns, weights = turns[::step][:count], weights[::step][:count]
            if reverse and weights and not any(weights[1:]):  # only the response had a weight
                weights[-1] = weights[0]
            turns = clean_messages(turns, cleaner, block.numbers[i], block.places[i], block.counts)
            if turns is not None:
                yield i, turns, weights

    def _pieces(self, sizes: Sequence[int], weights: Sequence[float]) -> Iterator[range | None]:
        """Yield runs of turns that fit. Each starts with the last turn of the one before.

        None stands for a turn with a weight that does not fit even with one turn of context.
        `sizes` count each turn's EOS.
        """
        room, first = (self.dialogues.max_seq_len or sum(sizes)) + 1, 0
        while first + 1 < len(sizes):
            stop, used = first, 0
            while stop < len(sizes) and (used := used + sizes[stop]) <= room:
                stop += 1
            if stop < first + 2:
                if weights[first + 1]:
                    yield None
            elif learned := [turn for turn in range(first + 1, stop) if weights[turn]]:
                yield range(first, learned[-1] + 1)
            first = max(stop - 1, first + 1)
