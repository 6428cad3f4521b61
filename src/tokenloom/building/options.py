"""The options of `build`, `clean`, `train_tokenizer` and `annotate`.

A field here is all that a new option needs: it becomes a keyword, a flag, and a part of each unit's
key. Those about reading files are in `sources.options`.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tokenloom.core.errors import UsageError, one_of, quoted, whole_number
from tokenloom.core.expressions import all_of
from tokenloom.core.options import Options, PathLike, as_list, check_whole_number, set_field, subset
from tokenloom.core.options import option_field as field
from tokenloom.core.spelling import option
from tokenloom.io.file_systems import refuse_writing
from tokenloom.io.paths import location_of
from tokenloom.io.urls import is_web, strip_credentials
from tokenloom.sources.options import ReadOptions, SourceOptions
from tokenloom.store.attributes import check_name
from tokenloom.store.dataset import Dataset

StepChoice = str | Callable[[Any], object]


@dataclass(frozen=True)
class _Positional:
    sources: PathLike | Iterable[PathLike] = field(
        metavar="SOURCE...", help="Files, folders, globs or URLs.", kw_only=False
    )
    out: PathLike = field(
        metavar="DIR",
        help="A new or empty folder, or one that this wrote before.",
        kw_only=False,
        changes_output=False,
    )


@dataclass(frozen=True, kw_only=True)
class InputOptions(SourceOptions, _Positional):
    """Where text comes from, how it is cleaned, and where the result goes."""

    clean: StepChoice | Iterable[StepChoice] = field(
        (),
        "STEP",
        help="Steps, in order: ftfy[=FORM], normalize[=FORM], strip-trailing-whitespace, "
        "collapse-blank-lines, collapse-spaces, min-lines=N, min-chars=N, wikitext, "
        "reject-secrets, mask-pii. For web pages: html[=resiliparse|raw], c4-lines[=c4]. "
        "For code: strip-comments, strip-includes[=local], "
        "split-functions[=context], split-kernels[=context], normalize-identifiers, "
        "require-statement, preprocess, compile, format. Or your own module:function.",
    )
    language: str | None = field(
        None,
        "c|c++|opencl",
        help="The programming language. By default the globs to include decide.",
    )
    registry: PathLike | None = field(
        None, "FILE", help="A JSON file of named corpora, for sources that are such names."
    )
    on_error: str = field(
        "stop",
        "stop|skip",
        help="Stop at a bad record, or skip it and list it in rejects.jsonl.",
        changes_output=False,
    )
    quiet: bool = field(False, help="Print no progress and no summary.", changes_output=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(option("on_error"), self.on_error, ("stop", "skip"))
        if isinstance(self.clean, Iterator):  # it is gone through more than once
            set_field(self, "clean", list(self.clean))

    @property
    def reads_pages(self) -> bool:
        from tokenloom.cleaning.cleaner import takes_pages  # other commands start without it

        return takes_pages(as_list(self.clean))

    @property
    def reading(self) -> ReadOptions:
        """What readers are told of these options."""
        return replace(subset(self, ReadOptions), pages=self.reads_pages)

    @property
    def skip_bad(self) -> bool:
        return self.on_error == "skip"

    @cached_property
    def out_location(self) -> str:
        refuse_writing(location := location_of(self.out, option("out")))
        return location.rstrip("/") or "/"

    @cached_property
    def source_locations(self) -> list[str]:
        """The distinct sources, without any credentials."""
        given = {}
        for path in as_list(self.sources):
            if not isinstance(path, str | os.PathLike):
                raise UsageError(f"A source must be a file, folder or glob, not {quoted([path])}.")
            given[os.fspath(path)] = strip_credentials(os.fspath(path))
        web = [url for url in given.values() if is_web(url)]
        if len(set(web)) < len(web):
            raise UsageError("Two sources differ only in their queries. Download them first.")
        return list(given.values())


@dataclass(frozen=True, kw_only=True)
class RecordOptions(Options):
    """What is done with whole records, in this order, before their texts are cleaned."""

    map: StepChoice | None = field(
        None,
        "MODULE:FUNCTION",
        help="Turns a record, as a dict, into a dict, several, or a tl.Reject.",
        changes_output=False,  # its fingerprint enters the key
    )
    where: str | Iterable[str] | None = field(
        None, "CONDITION", help="Take only records that meet this, as in \"language == 'en'\"."
    )
    keep: str | Iterable[str] = field(
        (),
        "FIELD",
        help="Store this field of each record as an attribute; a.b is b inside a.",
        changes_output=False,  # it changes no token, so it has a key of its own
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.keep, set | frozenset):
            set_field(self, "keep", sorted(self.keep))
        names = [check_name(name) for name in as_list(self.keep)]
        names = [check_name(part.strip()) for name in names for part in name.split(",")]
        set_field(self, "keep", tuple(dict.fromkeys(names)))
        if self.where is not None:
            set_field(self, "where", all_of(self.where))


@dataclass(frozen=True, kw_only=True)
class ExecutorOptions(Options):
    workers: int | None = field(
        None,
        "N",
        help="The number of processes. Default: one for each core, or fewer for small input.",
        changes_output=False,
    )
    executor: str = field(
        "local",
        "local|ray",
        help="Run the work on this machine, or on a Ray cluster.",
        changes_output=False,
    )
    ray_address: str | None = field(
        None,
        "ADDRESS",
        help="The address of a Ray cluster. Default: start a local one.",
        changes_output=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole_number(self, "workers", minimum=1)
        executor = one_of(option("executor"), self.executor, ("local", "ray"))
        if self.ray_address and executor != "ray":
            raise UsageError(f"{option('ray_address')} needs {option('executor', 'ray')}.")


@dataclass(frozen=True, kw_only=True)
class RunOptions(ExecutorOptions, RecordOptions, InputOptions):
    """The options of `clean`, which `build` has too."""

    prune: bool = field(
        False,
        help="Delete earlier versions that no saved view needs, with their shards. Jobs that "
        "read them will fail.",
        changes_output=False,
    )
    part: str | tuple[int, int] | None = field(
        None,
        "I/N",
        help="Build only part I of N, counted from 0, as one job of several. The last job to end "
        "completes the dataset.",
        changes_output=False,
    )
    scratch: PathLike | None = field(
        None,
        "DIR",
        help="A folder on each machine's own disk, for unfinished shards.",
        changes_output=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.part is not None and self.prune:
            raise UsageError(
                f"Other parts may be running. Pass {option('prune', True)} to a plain rerun."
            )


@dataclass(frozen=True, kw_only=True)
class TokenizerOptions(Options):
    tokenizer: object = field(
        metavar="NAME",
        help="A Hub name, a folder, tokenizer.json, vocab.json (with merges.txt), or bytes.",
    )
    bos: str | int | bool | None = field(
        None,
        "TOKEN",
        help="The token before each document: its text, its id, or none. Default: the tokenizer's.",
    )
    eos: str | int | bool | None = field(
        None,
        "TOKEN",
        help="The token after each document: its text, its id, or none. Default: the tokenizer's.",
    )
    allow_special: bool = field(False, help="Turn text such as <|endoftext|> into its control id.")
    engine: str = field(
        "auto",
        "auto|reference",
        help="With reference, the tokenizers library does all encoding. That is slower, and gives "
        "the same ids.",
        changes_output=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(option("engine"), self.engine, ("auto", "reference"))


@dataclass(frozen=True, kw_only=True)
class DocumentOptions(Options):
    """Which documents are kept, and in which split. Every output of tokens has them."""

    val_fraction: float = field(
        0.0, "X", help="The share of documents for the val split, chosen by a hash of their text."
    )
    val_key: str | None = field(
        None, "FIELD", help="Hash this field instead, so that cleaning moves no document."
    )
    min_tokens: int | None = field(None, "N", help="Drop shorter documents, counting BOS and EOS.")
    max_tokens: int | None = field(None, "N", help="Drop longer documents, counting BOS and EOS.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole_number(self, "min_tokens", minimum=0)
        check_whole_number(self, "max_tokens", minimum=self.min_tokens or 1)
        if not (isinstance(self.val_fraction, int | float) and 0 <= self.val_fraction < 1):
            raise UsageError(
                f"{option('val_fraction')} must be at least 0 and below 1, not "
                f"{self.val_fraction!r}. For 1% of the documents, pass 0.01."
            )
        set_field(self, "val_fraction", float(self.val_fraction))
        if self.val_key is not None and not (isinstance(self.val_key, str) and self.val_key):
            raise UsageError(f"{option('val_key')} must be a field's name, not {self.val_key!r}.")
        if self.val_key and not self.val_fraction:
            raise UsageError(f"{option('val_key')} needs {option('val_fraction')}.")


@dataclass(frozen=True, kw_only=True)
class ChatOptions(Options):
    train_on: str | None = field(
        None,
        "assistant|each|last|all",
        help="Chat: which turns are learned. With each, every reply becomes its own document. "
        "Default: assistant.",
    )
    allow_dropped: bool = field(
        False,
        help="Chat: keep a record even if the template drops a part of it, such as its tools.",
    )
    chat_template: PathLike | None = field(
        None,
        "FILE|none",
        help="Chat: a Jinja template; none joins prompt and completion as they are. Default: the "
        "tokenizer's.",
    )
    template_var: Iterable[str] | Mapping[str, object] = field(
        (), "NAME=VALUE", help="Chat: a variable of the template, such as enable_thinking=false."
    )
    prompt_field: str | None = field(None, "FIELD", help="Chat: the field with the prompt.")
    completion_field: str | None = field(None, "FIELD", help="Chat: the field with the reply.")
    system_field: str | None = field(None, "FIELD", help="Chat: the field with the system prompt.")
    add_stop: bool = field(
        False, help="Chat: if a reply has no end-of-turn token, add the token that would follow it."
    )
    strip_nulls: bool = field(False, help="Chat: remove null values from tools and their calls.")

    def __post_init__(self) -> None:
        super().__post_init__()
        choices = ("assistant", "each", "last", "all")
        one_of(option("train_on"), self.train_on or "assistant", choices)
        for name in ("allow_dropped", "add_stop", "strip_nulls"):
            set_field(self, name, bool(getattr(self, name)))
        if isinstance(self.chat_template, str) and self.chat_template.lower() == "none":
            set_field(self, "chat_template", "none")
        set_field(self, "template_var", _template_variables(self.template_var))
        names = {n: getattr(self, n) for n in ("prompt_field", "completion_field", "system_field")}
        for name, value in names.items():
            if value is not None and not (isinstance(value, str) and value):
                raise UsageError(f"{option(name)} must be a field's name, not {value!r}.")
        if self.prompt_field and self.prompt_field == self.completion_field:
            raise UsageError("The prompt and the completion need a field each. Name two.")


def _template_variables(given: Iterable[str] | Mapping[str, object]) -> tuple[str, ...]:
    """Write each variable as its name, "=" and JSON. A typed value that is no JSON is a text."""
    values = dict(given) if isinstance(given, Mapping) else {}
    for pair in () if isinstance(given, Mapping) else as_list(given):
        name, has_value, text = (part.strip() for part in str(pair).partition("="))
        if not has_value:
            raise UsageError(f"{option('template_var')} takes NAME=VALUE, not {quoted([pair])}.")
        try:
            values[name] = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        except ValueError:
            values[name] = text
    for name in values:
        if not str(name).isidentifier() or name in ("messages", "tools", "add_generation_prompt"):
            raise UsageError(f"{option('template_var')} cannot set {quoted([name])}.")
    try:
        return tuple(f"{name}={json.dumps(value)}" for name, value in sorted(values.items()))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{option('template_var')} takes values of JSON: {error}.") from None


@dataclass(frozen=True, kw_only=True)
class DialogueOptions(Options):
    reverse: bool = field(False, help="DialoGPT: put the last turn first.")
    two_turn: bool = field(False, help="DialoGPT: keep only two turns.")
    max_seq_len: int | None = field(None, "N", help="DialoGPT: cut at turns, to fit rows of N.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole_number(self, "max_seq_len", minimum=3)
        for name in ("reverse", "two_turn"):
            set_field(self, name, bool(getattr(self, name)))


@dataclass(frozen=True, kw_only=True)
class BuildOptions(DialogueOptions, ChatOptions, DocumentOptions, RunOptions, TokenizerOptions):
    turn_weights: bool | None = field(
        None,
        help="DialoGPT: whether turns begin with weights. By default each file's start decides.",
    )
    kind: str | None = field(
        None,
        "text|conversations|preferences",
        help="What the records are. By default the first record decides.",
    )
    features: Iterable[str] = field(
        (), "grewe|autophase|instcount", help="Code: store these features for each document."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        set_field(self, "features", tuple(as_list(self.features)))


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(InputOptions):
    kind: str = field(
        "bpe",
        "bpe|char|word|code",
        help="What a token is. word is the longest match in a list; code is C's lexical tokens.",
    )
    vocab_size: int = field(32768, "N", help="The most tokens to have.")
    token_list: PathLike | None = field(
        None,
        "FILE",
        help="For word and code: a JSON list, or a token on each line. Default: the keywords and "
        "operators of C and OpenCL.",
    )
    base: object = field(
        None, "NAME", help="Train nothing: add the meta tokens to this tokenizer. Give no sources."
    )
    sample_chars: int = field(100_000_000, "N", help="How many characters to train on.")
    seed: int = field(0, "N", help="Chooses the sample.")


@dataclass(frozen=True)
class _Annotated:
    data: Dataset | PathLike = field(metavar="DATA", help="A tokenloom dataset.", kw_only=False)
    name: str = field(metavar="NAME", help="The attribute's name.", kw_only=False)
    function: StepChoice | None = field(
        metavar="MODULE:FUNCTION",
        help="From a list of texts to a value for each. None removes the attribute.",
        kw_only=False,
    )


@dataclass(frozen=True, kw_only=True)
class AnnotateOptions(ExecutorOptions, _Annotated):
    batch_size: int = field(256, "N", help="The most texts that the function gets at once.")
    quiet: bool = field(False, help="Print no progress and no summary.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name(self.name)
        set_field(
            self, "batch_size", whole_number(option("batch_size"), self.batch_size, minimum=1)
        )
