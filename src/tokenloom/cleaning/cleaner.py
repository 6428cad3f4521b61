"""Running steps in order over a block, and accounting for every document."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from secrets import token_hex
from typing import Any

from tokenloom.cleaning.fingerprint import Reached, fingerprint
from tokenloom.cleaning.steps import STEPS, Apply, library_version
from tokenloom.core.errors import UsageError, one_of
from tokenloom.core.records import BadRecord, Block, Reject

_ENDINGS = {"c": ["c"], "c++": ["cc", "cpp", "cxx", "hpp"], "opencl": ["cl"]}


@dataclass(frozen=True)
class Step:
    label: str
    """For the manifest and for messages."""
    identity: str
    make: Callable[[], Apply]
    speed: float = 2e6
    libraries: tuple[str, ...] = ()


class Cleaner:
    """`steps` are names, each with an optional `=argument`, or callables."""

    def __init__(self, steps: Any, language: str | None = None) -> None:
        several = isinstance(steps, Iterable) and not isinstance(steps, str) and not callable(steps)
        if isinstance(steps, set | frozenset):
            raise UsageError("The order of cleaning steps matters. Pass a list, and not a set.")
        listed = steps if several else [steps] * (steps is not None)
        self.steps, self.language = [_step(step, language) for step in listed], language
        self.is_known = not any(step.identity.startswith("?") for step in self.steps)
        names = sorted({name for step in self.steps for name in step.libraries})
        self.libraries = {name: library_version(name, language) for name in names}
        self.identity = [step.identity for step in self.steps], self.libraries

    def clean(self, block: Block) -> Block:
        """An empty text is dropped before each step, and after the last."""
        for step in self.steps:
            block = _without_empty(block)
            results = step.make()(block.texts)
            if all(type(result) is str for result in results):
                block.texts = list(results)
            else:
                block = _sort_out(block, results, step)
        return _without_empty(block)


def _without_empty(block: Block) -> Block:
    if all(block.texts):
        return block
    block.dropped["empty"] += block.texts.count("")
    return block.keeping([i for i, text in enumerate(block.texts) if text])


def _sort_out(block: Block, results: Sequence[Any], step: Step) -> Block:
    after = block.keeping([])
    for result, record, place in zip(results, block.records, block.places, strict=True):
        if isinstance(result, str):
            after.add(result, record, place)
        elif isinstance(result, Reject):
            after.dropped[result.reason] += 1
        elif isinstance(result, _Failure):
            message = f"the cleaning step {step.label} {result.what}. Mend the step."
            after.bad.append(BadRecord(place, record, "cleaning failed", message, "record"))
        elif not result:
            after.dropped[f"nothing left by {step.label}"] += 1
        else:
            after.added += len(result) - 1
            for text in result:
                if isinstance(text, Reject):
                    after.dropped[text.reason] += 1
                else:
                    after.add(text, record, place)
    return after


def _step(step: Any, language: str | None) -> Step:
    if callable(step):
        inner = getattr(step, "func", step)
        label = getattr(inner, "__name__", type(inner).__name__)
        # What cannot be fingerprinted counts as changed.
        identity = fingerprint(step, reached := Reached()) or f"?{token_hex(16)}"
        return Step(label, identity, partial(_guarded, reached, step))
    if not isinstance(step, str):
        raise UsageError(f"A cleaning step is a name or a callable, not {step!r}.")
    name, equals, value = (part.strip() for part in step.partition("="))
    name = one_of("--clean", name.replace("_", "-"), STEPS)
    kind = STEPS[name]
    if equals and not kind.argument:
        raise UsageError(f"--clean {name} takes no value.")
    arguments = [kind.argument(name, value or None)] if kind.argument else []
    label = "=".join(map(str, [name, *arguments]))
    arguments = (
        [needed_language(language, f"--clean {name}"), *arguments] if kind.code else arguments
    )
    identity = "=".join(map(str, [name, *arguments]))
    return Step(label, identity, partial(_built_in, name, *arguments), kind.speed, kind.libraries)


def language_of(chosen: str | None, globs: Sequence[str]) -> str | None:
    """The one that is chosen, or else the one that the `--include` globs point to."""
    if chosen is not None:
        return one_of("--language", {"cpp": "c++", "cl": "opencl"}.get(chosen, chosen), _ENDINGS)
    endings = {glob.rpartition(".")[2].lower() for glob in globs}
    found = [language for language, own in _ENDINGS.items() if endings.intersection(own)]
    return found[0] if len(found) == 1 else None


def needed_language(language: str | None, by: str) -> str:
    if language is None:
        raise UsageError(f"{by} needs --language c, c++ or opencl.")
    return language


def _built_in(name: str, *arguments: Any) -> Apply:
    return STEPS[name].make(*arguments)


@dataclass(frozen=True)
class _Failure:
    what: str


def _guarded(_: Reached, function: Callable[[str], Any]) -> Apply:
    def call(text: str) -> Any:
        try:
            result = function(text)
            if isinstance(result, Iterator | tuple):
                result = list(result)
            if isinstance(result, Reject):
                return result
            texts = result if isinstance(result, list) else [result]
            if wrong := [item for item in texts if not isinstance(item, str)]:
                return _Failure(
                    f"gave {type(wrong[0]).__name__}, but must return text, a list of texts, "
                    'or tl.Reject("reason")'
                )
            return _checked([str.__str__(item) for item in texts])
        except Reject as rejection:
            return rejection
        except (MemoryError, OSError):
            raise  # no fault of the document's, so it must not be remembered as one
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return _Failure(f"raised {repr(error)[:300]} in {frame.name}, line {frame.lineno}")

    return lambda texts: list(map(call, texts))


def _checked(texts: list[str]) -> Any:
    try:
        for text in texts:
            if not text.isascii():
                text.encode()
    except UnicodeEncodeError:
        return _Failure("gave text with a lone surrogate")
    return texts[0] if len(texts) == 1 else texts
