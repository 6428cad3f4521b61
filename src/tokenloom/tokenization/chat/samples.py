"""Turn conversations into texts to tokenize, and say which parts of them are learned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenloom.core.spelling import option
from tokenloom.tokenization.chat.control_tokens import ControlTokens
from tokenloom.tokenization.chat.dialect import Dialect
from tokenloom.tokenization.chat.messages import BadConversation, Message, common_length
from tokenloom.tokenization.chat.omissions import has_unlearned_reasoning
from tokenloom.tokenization.chat.outlines import OutlineRenderer
from tokenloom.tokenization.chat.preferences import Completions
from tokenloom.tokenization.chat.records import Conversation
from tokenloom.tokenization.chat.rendering import NO_VARIABLES, Renderer
from tokenloom.tokenization.chat.replies import Range, Rendered, Wanted
from tokenloom.tokenization.cutting import MAX_UNCUT

NO_STOP = "reply without a stop"
EMPTY_REPLY = "empty reply"
UNLEARNED_REASONING = "reasoning is not learned"
PROMPT_LEARNED = "completion includes part of the prompt"
MAX_EXPANDED = 64 << 20
"""The most characters in all the samples of one conversation."""


class Rendering(NamedTuple):
    """A conversation as text, with the weights of its characters."""

    text: str
    replies: list[Range]
    weights: list[float] | None = None
    """One for each reply, unless all are 1."""


def require_size(text: str) -> None:
    if len(text) > MAX_UNCUT:
        raise BadConversation("too large", "over 4 Mi characters, which is the limit. Cut it up.")


class SampleMaker:
    """Each method notes losses and doubts in the conversation that it is given."""

    def __init__(
        self, render: Renderer, controls: ControlTokens, *, add_stop: bool, strip_nulls: bool
    ) -> None:
        self._controls, self._is_marked = controls, render.marked
        self._dialect = Dialect(render, strip_nulls=strip_nulls)
        self._outlines = OutlineRenderer(render, controls, add_stop=add_stop)

    def prepare(self, conversation: Conversation, record: Mapping[str, Any]) -> None:
        """Give the conversation the form that the template wants, and shield its texts."""
        messages, controls = conversation.messages, self._controls
        if not conversation.is_plain:
            self._dialect.adapt(conversation, record)
            conversation.variables = controls.shield(conversation.variables)
            conversation.is_plain = sum(map(len, messages)) == 2 * len(messages)
        if not (
            conversation.is_plain
            and controls.are_absent("\n".join([message["content"] for message in messages]))
        ):
            conversation.messages = list(map(controls.shield_message, messages))

    def of_plain(self, messages: list[Message]) -> Rendering | None:
        """Render plain messages, to learn every reply. Return None if there is anything to note."""
        texts = [message["content"] for message in messages]
        if not (texts and all(texts) and self._controls.are_absent(joined := "\n".join(texts))):
            return None
        if self._is_marked and "</think>" in joined:
            return None
        rendered = self._outlines.quickly(messages, NO_VARIABLES, "all")
        if rendered and not rendered.unstopped and len(rendered.text) <= MAX_UNCUT:
            return Rendering(rendered.text, rendered.replies)
        return None

    def of_conversation(self, conversation: Conversation, train_on: str) -> list[Rendering]:
        messages = conversation.messages
        if train_on == "assistant" and not conversation.flags:
            return [self._sample(conversation, messages, "all", None)]
        weights = _weights_of_replies(conversation, train_on)
        if train_on == "each":
            return self._each(conversation, weights)
        given = list(weights.values())
        if train_on == "last":
            return [self._sample(conversation, messages, "last", given[-1:])]
        is_uniform = all(weight == 1 for weight in given)
        wanted: Wanted = "none" if train_on == "all" and is_uniform else "all"
        return [self._sample(conversation, messages, wanted, None if is_uniform else given)]

    def of_completions(self, completions: Completions) -> list[str]:
        """Return the prompt as the model would get it, and then the prompt with each completion."""
        whole, (prompt, sides) = completions.whole, completions.apart()
        texts = [self._render(whole, prompt, "prompt").text]
        for side in sides:
            texts.append((rendered := self._render(whole, prompt + side, "none", len(prompt))).text)
            if rendered.unstopped:
                whole.doubts.append(NO_STOP)
            if not rendered.text.startswith(texts[0]):
                shared, last = common_length(texts[0], rendered.text), prompt[-1]["content"].strip()
                if last not in rendered.text[:shared] and last in rendered.text:
                    whole.doubts.append(PROMPT_LEARNED)
        return texts

    def _each(self, conversation: Conversation, weights: dict[int, float]) -> list[Rendering]:
        samples, size = [], 0
        for number, weight in weights.items():
            if weight:
                messages = conversation.messages[: number + 1]
                samples.append(self._sample(conversation, messages, "last", [weight], number))
                if (size := size + len(samples[-1].text)) > MAX_EXPANDED:
                    raise BadConversation(
                        "too large",
                        f"with {option('train_on', 'each')}, its samples have over "
                        f"{MAX_EXPANDED >> 20} Mi characters, which is the limit. Cut it up.",
                    )
        return samples

    def _sample(
        self,
        conversation: Conversation,
        messages: list[Message],
        wanted: Wanted,
        weights: list[float] | None,
        since: int = 0,
    ) -> Rendering:
        text, replies, unstopped = self._render(conversation, messages, wanted, since)
        if weights is not None and wanted == "last":  # markers may cut a reply into several blocks
            weights = (weights or [0.0]) * len(replies)
        if weights is not None and len(weights) != len(replies):
            raise BadConversation(
                "unclear markers",
                f"the template marks {len(replies)} blocks for {len(weights)} replies, so they "
                f"cannot have their own weights. Pass {option('train_on', 'each')}.",
            )
        if unstopped and (weights is None or any(weights[index] for index in unstopped)):
            conversation.doubts.append(NO_STOP)
        learned = _learned_replies(conversation, messages, wanted)
        if any(map(_is_empty, learned)):
            conversation.doubts.append(EMPTY_REPLY)
        if self._is_marked and has_unlearned_reasoning(learned, text, replies):
            conversation.doubts.append(UNLEARNED_REASONING)
        return Rendering(text, replies, weights)

    def _render(
        self, conversation: Conversation, messages: list[Message], wanted: Wanted, since: int = 0
    ) -> Rendered:
        variables, outlines = conversation.variables, self._outlines
        rendered = outlines.quickly(messages, variables, wanted) if conversation.is_plain else None
        if rendered is None:
            rendered, omitted = outlines.slowly(messages, variables, wanted, since)
            conversation.losses += [f"template drops {part}" for part in omitted]
        require_size(rendered.text)
        return rendered


def _is_empty(reply: Message) -> bool:
    return not reply["content"] and reply.keys() <= {"role", "content", "name", "id"}


def _learned_replies(
    conversation: Conversation, messages: list[Message], wanted: Wanted
) -> list[Message]:
    """Return the wanted replies among `messages`, apart from those that are only context."""
    if wanted == "none":
        return []
    numbers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    numbers, flags = numbers[-1:] if wanted == "last" else numbers, conversation.flags
    return [messages[i] for i in numbers if i not in flags or flags[i].weight]


def _weights_of_replies(conversation: Conversation, train_on: str) -> dict[int, float]:
    """Return the weight of each reply, by its message's index. No other turn can have its own."""
    weights = {}
    for index, message in enumerate(conversation.messages):
        flag = conversation.flags.get(index)
        if message["role"] == "assistant":
            weights[index] = flag.weight if flag else 1.0
        elif flag and flag.weight != (train_on == "all"):
            conversation.losses.append(f'"{flag.field}" on a turn that is not the assistant\'s')
    return weights
