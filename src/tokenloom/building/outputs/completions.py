"""The outputs for a prompt and its completions: pairs, labelled ones, and plain text.

As in TRL, a completion is all that follows the tokens that the sequence shares with the prompt
alone. So a token that spans the border is learned, and both sides of a pair have one prompt.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tokenloom.building.outputs.chat import ChatOutput, Made
from tokenloom.building.outputs.text import Encoded
from tokenloom.core.arrays import Indices, expand_runs
from tokenloom.core.records import Block, Texts
from tokenloom.core.spelling import option
from tokenloom.store.manifest import COLUMNS, ColumnInfo
from tokenloom.tokenization.chat import preferences
from tokenloom.tokenization.chat.control_tokens import require_characters
from tokenloom.tokenization.chat.messages import BadConversation
from tokenloom.tokenization.chat.preferences import Completions
from tokenloom.tokenization.chat.records import Conversation
from tokenloom.tokenization.chat.rendering import SHIELD
from tokenloom.tokenization.chat.samples import EMPTY_REPLY, NO_STOP, require_size
from tokenloom.tokenization.engines.base import Documents, Frame
from tokenloom.tokenization.tokenizer import parse_definition


class _Sequences(NamedTuple):
    prompt: str
    wholes: list[str]
    """The prompt with each completion."""
    label: bool | None


@dataclass(frozen=True)
class CompletionOutput(ChatOutput):
    """Conversations of one reply, joined without a template."""

    def _parse(self, record: Mapping[str, Any]) -> tuple[Conversation, Completions]:
        completions = preferences.parse_completion(record)
        return completions.whole, completions

    def _render(self, parsed: Completions) -> Sequence[_Sequences]:
        if not self.template:
            prompt, *wholes = self._joined(parsed)
        elif len(parsed.whole.messages) == sum(parsed.sizes):
            raise preferences.no_prompt()
        else:
            prompt, *wholes = self._maker.of_completions(parsed)
        if self.kind == "conversations":
            whole, last = parsed.whole, len(parsed.whole.messages) - 1
            if last in whole.flags and not whole.flags[last].weight:
                return ()
            idle = (flag.field for i, flag in whole.flags.items() if flag.weight != (i == last))
            whole.losses += [f'"{field}" has no effect without a template' for field in idle]
            whole.doubts += [EMPTY_REPLY] * (not whole.messages[last]["content"])
        return [_Sequences(prompt, wholes, parsed.label)]

    @cached_property
    def _eos_text(self) -> str:
        added = parse_definition(self.tokenizer)["added_tokens"]
        return next((own["content"] for own in added if own["id"] == self.tokenizer.eos_id), "")

    def _joined(self, completions: Completions) -> list[str]:
        """Return the prompt, and then the prompt with each completion, as they are."""
        whole, (prompt, sides) = completions.whole, completions.apart()
        roles = [message["role"] for message in prompt]
        if roles not in ([], ["user"], ["system", "user"]) or any(len(own) > 1 for own in sides):
            raise BadConversation(
                "needs a template",
                "it has several turns, but the texts here are joined as they are. Pass a chat "
                f"model's {option('chat_template', 'FILE')}, or build such records apart.",
            )
        parts = {key for message in whole.messages for key in message} | whole.variables.keys()
        whole.unused += [f"messages.{key}" for key in parts & {"name", "id"}]
        for part in sorted(parts - {"role", "content", "name", "id", "thinking", "reasoning"}):
            whole.losses.append(f'"{part}" needs a chat template')
        if self.tokenizer.eos_id is None:
            whole.doubts.append(NO_STOP)
        start, ends = "".join(m["content"] for m in prompt), [own[0]["content"] for own in sides]
        if not prompt and len(ends) == 2:
            start, ends = preferences.split_texts(*ends)
        texts = [start, *(start + end.removesuffix(self._eos_text) for end in ends)]
        for text in texts:
            require_characters(text)
            require_size(text)
        return texts

    def _ids_of(self, texts: list[str], *, is_whole: bool) -> Documents:
        if self.template:
            return self._chat_encoder.ids_of(texts)
        frame = self._frame if is_whole else Frame(self._frame.bos)
        documents, refused = self._encoder.encode(Texts.from_strings(texts), frame)
        if not refused:
            return documents
        # It is within the limit in characters, so the reference can take it whole.
        return self._reference.encode(Texts.from_strings(texts), frame)

    def _encode(self, block: Block, samples: list[_Sequences], owners: list[int]) -> Made:
        prompts, sides = [sample.prompt for sample in samples], len(samples[0].wholes)
        texts = [text for sample in samples for text in sample.wholes]
        wholes = self._ids_of(texts, is_whole=True)
        shared = _shared_lengths(self._ids_of(prompts, is_whole=False), wholes, sides)
        context = np.minimum(np.maximum(shared, 1).repeat(sides), wholes.lengths)
        # If one side has no completion, neither gets a target, so that the pair is dropped.
        is_void = (context == wholes.lengths).reshape(-1, sides).any(1).repeat(sides)
        context = np.where(is_void, wholes.lengths, context)
        runs = np.stack([context, wholes.lengths - context], 1)
        weights = np.tile(np.array([0, 1], np.float32), len(texts)).repeat(runs.ravel())
        lengths = wholes.lengths.reshape(-1, sides)
        columns = {"per_token": {"weights": weights}, "per_document": self._own(samples, lengths)}
        made = Encoded.of(block, wholes.ids, lengths.sum(1), **columns)
        searched = ["".join(sample.wholes) for sample in samples]
        if self.template:
            searched = [text if SHIELD in text else "" for text in searched]
        # Preferences are split by their prompt, which often comes with several completions.
        return Made(made, prompts if self.kind == "preferences" else texts, searched)

    def _own(self, samples: list[_Sequences], lengths: Indices) -> dict[str, Any]:
        """Return the columns with a row for each document. `lengths` has those of its sides."""
        return {}


@dataclass(frozen=True)
class PairOutput(CompletionOutput):
    kind = "preferences"

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return super().columns | {"chosen_length": COLUMNS["chosen_length"]}

    def _parse(self, record: Mapping[str, Any]) -> tuple[Conversation, Completions]:
        completions = preferences.parse_pair(record)
        return completions.whole, completions

    def _own(self, samples: list[_Sequences], lengths: Indices) -> dict[str, Any]:
        return {"chosen_length": lengths[:, 0].astype(np.int32)}

    def _sequence_lengths(self, made: Encoded) -> Indices:
        chosen = made.per_document["chosen_length"]
        return np.stack([chosen, made.lengths - chosen], 1)


@dataclass(frozen=True)
class LabelOutput(CompletionOutput):
    kind = "preferences"

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return super().columns | {"label": COLUMNS["label"]}

    def _parse(self, record: Mapping[str, Any]) -> tuple[Conversation, Completions]:
        completions = preferences.parse_labelled(record)
        return completions.whole, completions

    def _own(self, samples: list[_Sequences], lengths: Indices) -> dict[str, Any]:
        return {"label": np.array([sample.label for sample in samples], np.int32)}


def _shared_lengths(prompts: Documents, wholes: Documents, sides: int) -> Indices:
    """Count the first tokens of each prompt that all of its `sides` sequences begin with."""
    shared: Indices = np.minimum(prompts.lengths, wholes.lengths.reshape(-1, sides).min(1))
    owner, within = expand_runs(shared)
    expected = prompts.ids[prompts.offsets[owner] + within]
    for side in range(sides):
        wrong = np.flatnonzero(wholes.ids[wholes.offsets[side::sides][owner] + within] != expected)
        np.minimum.at(shared, owner[wrong], within[wrong])
    return shared
