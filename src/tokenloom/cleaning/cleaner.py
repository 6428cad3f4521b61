"""Run cleaning steps in order, and account for every document."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from tokenloom.cleaning.functions import UserFunction, is_function_name, what_was_raised
from tokenloom.cleaning.steps import STEPS, BatchFunction, library_version
from tokenloom.core.errors import UsageError, one_of
from tokenloom.core.options import as_list
from tokenloom.core.records import BadRecord, Block, Counts, Place, Reject, Texts
from tokenloom.core.spelling import option

_EXTENSIONS = {"c": ["c"], "c++": ["cc", "cpp", "cxx", "hpp"], "opencl": ["cl"]}


@dataclass(frozen=True)
class CleaningStep:
    label: str
    """Its name in the manifest and in messages."""
    identity: str
    """Its part of a unit's key. It starts with "?" if the step could not be fingerprinted."""
    make: Callable[[], BatchFunction]
    speed: float = 2e6
    libraries: tuple[str, ...] = ()
    function: UserFunction | None = None


@dataclass
class Cleaned:
    """What the steps made of some texts."""

    texts: list[str] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    """For each text, the index of the one that it came from."""


@dataclass(frozen=True)
class _Failure:
    what: str


class Cleaner:
    """Runs `steps`: callables, "module:function", or names that may end in `=argument`."""

    def __init__(self, steps: object, language: str | None = None) -> None:
        if isinstance(steps, set | frozenset):
            raise UsageError("The order of cleaning steps matters. Pass a list, and not a set.")
        self.steps, self.language = [_step(step, language) for step in as_list(steps)], language
        self.is_fingerprinted = not any(step.identity.startswith("?") for step in self.steps)
        names = sorted({name for step in self.steps for name in step.libraries})
        self.libraries = {name: library_version(name, language) for name in names}
        self.identity = [step.identity for step in self.steps], self.libraries

    def clean(self, block: Block) -> Block:
        """Clean a block, and add to its counts. Without steps, no string is made."""
        if self.steps:
            done = self.clean_strings(
                block.texts.strings(), block.numbers, block.places, block.counts
            )
            return block.take(done.parents, Texts.from_strings(done.texts))
        if not (sizes := block.texts.sizes).all():
            block.counts.dropped["empty"] += int((sizes == 0).sum())
            return block.take(sizes.nonzero()[0].tolist())
        return block

    def clean_strings(
        self, texts: list[str], numbers: Sequence[int], places: Sequence[Place], counts: Counts
    ) -> Cleaned:
        """Run the steps. An empty text is dropped before each step, and after the last."""
        now = _without_empty(Cleaned(texts, list(range(len(texts)))), counts)
        for step in self.steps:
            results, parents, now = step.make()(now.texts), now.parents, Cleaned()
            for result, parent in zip(results, parents, strict=True):
                if isinstance(result, _Failure):
                    message = f"the cleaning step {step.label} {result.what}. Mend the step."
                    where = places[parent], numbers[parent]
                    counts.bad.append(BadRecord(*where, "cleaning failed", message, "record"))
                    continue
                made = result if isinstance(result, list) else [result]
                counts.added += max(len(made) - 1, 0)
                for item in made or [Reject(f"nothing left by {step.label}")]:
                    if isinstance(item, Reject):
                        counts.dropped[item.reason] += 1
                    else:
                        now.texts.append(item)
                        now.parents.append(parent)
            now = _without_empty(now, counts)
        return now


def _without_empty(cleaned: Cleaned, counts: Counts) -> Cleaned:
    if all(cleaned.texts):
        return cleaned
    counts.dropped["empty"] += cleaned.texts.count("")
    parents = [parent for parent, text in zip(cleaned.parents, cleaned.texts, strict=True) if text]
    return Cleaned(list(filter(None, cleaned.texts)), parents)


def _step(step: object, language: str | None) -> CleaningStep:
    if callable(step) or (isinstance(step, str) and is_function_name(step)):
        own = UserFunction.of(step, option("clean"))
        return CleaningStep(own.label, own.identity, partial(_user_step, own), function=own)
    if not isinstance(step, str):
        raise UsageError(f"A cleaning step is a name or a callable, not {step!r}.")
    name, equals, value = _parts_of(step)
    name = one_of(option("clean"), name, STEPS)
    kind = STEPS[name]
    if equals and not kind.argument:
        raise UsageError(f"{option('clean', name)} takes no value.")
    arguments = [kind.argument(name, value or None)] if kind.argument else []
    label = "=".join(map(str, [name, *arguments]))
    kind = kind.variants.get(arguments[0], kind) if arguments else kind
    if kind.code:
        arguments.insert(0, require_language(language, option("clean", name)))
    identity = "=".join(map(str, [name, *arguments]))
    return CleaningStep(
        label, identity, partial(_built_in, name, *arguments), kind.speed, kind.libraries
    )


def _parts_of(step: str) -> tuple[str, str, str]:
    name, equals, value = (part.strip() for part in step.partition("="))
    return name.replace("_", "-"), equals, value


def takes_pages(steps: Iterable[object]) -> bool:
    """Tell whether `html` is among the steps, so that markup may be read."""
    return any(isinstance(step, str) and _parts_of(step)[0] == "html" for step in steps)


def language_of(chosen: str | None, include: Iterable[str]) -> str | None:
    """Return the chosen language, or else the only one that the `include` globs point to."""
    if chosen is not None:
        name = {"cpp": "c++", "cl": "opencl"}.get(chosen, chosen)
        return one_of(option("language"), name, _EXTENSIONS)
    extensions = {glob.rpartition(".")[2].lower() for glob in include}
    found = [language for language, own in _EXTENSIONS.items() if extensions.intersection(own)]
    return found[0] if len(found) == 1 else None


def require_language(language: str | None, needed_by: str) -> str:
    if language is None:
        raise UsageError(f"{needed_by} needs {option('language')}, which is c, c++ or opencl.")
    return language


def _built_in(name: str, *arguments: object) -> BatchFunction:
    kind = STEPS[name]
    return (kind.variants.get(arguments[-1], kind) if arguments else kind).make(*arguments)


def _user_step(function: UserFunction) -> BatchFunction:
    """Wrap a user's function, so that a wrong result or an exception becomes a bad record."""

    def call(text: str) -> list[str] | Reject | _Failure:
        try:
            result = function.call(text)
            if isinstance(result, Reject):
                return result
            items = list(result) if isinstance(result, Iterator | tuple | list) else [result]
        except Reject as rejection:
            return rejection
        except (MemoryError, OSError):
            raise  # the document is not at fault, so it must not be recorded as bad
        except Exception as error:
            return _Failure(what_was_raised(error))
        return _checked_texts(items)

    return lambda texts: list(map(call, texts))


def _checked_texts(items: list[object]) -> list[str] | _Failure:
    texts = [str.__str__(item) for item in items if isinstance(item, str)]
    if wrong := [item for item in items if not isinstance(item, str)]:
        return _Failure(
            f"gave {type(wrong[0]).__name__}, but must return text, a list of texts, "
            'or tl.Reject("reason")'
        )
    try:
        for text in texts:
            if not text.isascii():
                text.encode()
    except UnicodeEncodeError:
        return _Failure("gave text with a lone surrogate")
    return texts
