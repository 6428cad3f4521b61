"""`Loader`: one rank's position in the stream of batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from tokenloom.core.errors import UsageError, warn, whole_number
from tokenloom.core.spelling import option
from tokenloom.loading import state as states
from tokenloom.loading import tracing
from tokenloom.loading.bans import copied
from tokenloom.loading.batch import Batch
from tokenloom.loading.features import FeatureTokens
from tokenloom.loading.feed import Feed
from tokenloom.loading.mix import Mix, as_mix
from tokenloom.loading.objectives import Objective, as_objective
from tokenloom.loading.options import LoaderOptions
from tokenloom.loading.order import as_shuffle
from tokenloom.loading.order.blocks import BlockShuffle
from tokenloom.loading.order.lengths import as_lengths
from tokenloom.loading.order.skips import as_skips
from tokenloom.loading.packing import as_packing
from tokenloom.loading.packing.base import Packing
from tokenloom.loading.ranks import choose_share
from tokenloom.loading.stream import BatchStream
from tokenloom.loading.summary import summarize
from tokenloom.store.dataset import Dataset

T = TypeVar("T")
Banned = Iterable[int] | Dataset


class Loader:
    """Training batches, as dicts of NumPy arrays: this rank's slice of each global batch.

    The data, the settings, the seed and the step decide a global batch. So any step can be read
    at once, and a state resumes on any number of ranks. docs/loading.md has the details.

    >>> data = tl.write([[1, 2, 3], [4, 5]], "data")
    >>> loader = tl.Loader(data, seq_len=2, global_batch_size=1, epochs=1, shuffle="none")
    >>> [(batch["input_ids"].tolist(), batch["targets"].tolist()) for batch in loader]
    [([[1, 2]], [[2, 3]]), ([[3, 4]], [[4, 5]])]

    Args:
        data: A dataset, or a `Mix` of them.
        seq_len: Positions in a row; a number, or `{first step: length}` with lengths that divide
            the longest.
        global_batch_size: Rows in a step over all ranks; a number, or `{first step: size}`.
        seed: Decides the shuffle.
        rank, world_size: The data-parallel position. Required under a distributed launch.
        microbatch_size: Reshapes each array to `(n, microbatch_size, ...)`.
        epochs, steps: Where to stop, whichever comes first. With neither it is endless.
        drop_last: Drop the last batch of the last epoch if it is not full, instead of padding it.
        shuffle: "full", "none", or "block" for remote or cold storage; see `tl.BlockShuffle`.
        packing: How documents become rows: "concat", "random", "best_fit", "padded" or "bucketed",
            or an object such as `tl.BestFit(overflow="drop")`, or `{source: packing}`.
        objective: What to predict: `tl.Causal()` by default, another `tl.Objective`, or
            `{source: objective}`.
        bos: Begin every row with a token: True for the tokenizer's BOS or `[CLS]`, or an id.
        skip: `{step: n}` passes over the rows of n steps there. Steps keep their numbers.
        ban: `{step: {source: documents}}` makes documents padding from that step on. They are a
            list of indices, or a view. No other token moves.
        source_ids: Give batches `source_ids`, with each row's index into `sources`, or -1.
        features: How to deliver the data's features: True (raw), `tl.FeatureTokens()` or False.
        pad_id: By default the tokenizer's padding id, else its EOS, else 0.
        prefetch: Whether a background thread reads ahead. It never changes a batch or the state.
    """

    __module__ = "tokenloom"

    def __init__(
        self,
        data: Dataset | Mix,
        *,
        seq_len: int | Mapping[int, int],
        global_batch_size: int | Mapping[int, int],
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        microbatch_size: int | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        drop_last: bool = False,
        shuffle: str | BlockShuffle = "full",
        packing: str | Packing | Mapping[str, str | Packing] | None = None,
        objective: Objective | Mapping[str, Objective] | None = None,
        bos: bool | int = False,
        skip: Mapping[int, int] | None = None,
        ban: Mapping[int, Mapping[str, Banned] | Banned] | None = None,
        source_ids: bool = False,
        features: FeatureTokens | bool = True,
        pad_id: int | None = None,
        prefetch: bool = True,
    ) -> None:
        share = choose_share(rank, world_size, microbatch_size)
        options = LoaderOptions(
            lengths=as_lengths(seq_len),
            global_batch_size=global_batch_size,
            seed=seed,
            epochs=epochs,
            steps=steps,
            drop_last=drop_last,
            shuffle=as_shuffle(shuffle),
            packing=_each(as_packing, packing),
            objective=_each(as_objective, objective),
            bos=bos,
            skip=as_skips(skip),
            ban=copied(ban) if isinstance(ban, Mapping) else ban,
            source_ids=source_ids,
            features=features,
            pad_id=pad_id,
        )
        stream = BatchStream(as_mix(data), options)
        self._feed = Feed(stream, share, prefetch=bool(prefetch))
        self._loaded: states.State | None = None
        share.warn_if_uneven(self._feed.batch_sizes)
        if check := stream.corpus.check_ids:
            warn(check.advice())
        for advice in stream.phases[0].finishing.advice():
            warn(advice)
        if isinstance(data, Mix) and steps and (often := stream.repeats.warning(len(self))):
            warn(often)

    @property
    def _stream(self) -> BatchStream:
        return self._feed.stream

    @property
    def sources(self) -> tuple[str, ...]:
        """The sources' names, in sorted order. `source_ids` counts in this."""
        return tuple(self._stream.corpus.names)

    @property
    def datasets(self) -> dict[str, Dataset]:
        """Each source's dataset, by name. It has the vocabulary's size and the documents' texts."""
        return dict(self._stream.mix._sources)

    @property
    def max_seq_len(self) -> int:
        """The longest `seq_len` of the schedule."""
        return self._stream.longest

    def __repr__(self) -> str:
        length = "" if self._stream.length is None else f" of {self._stream.length:,}"
        share = f"rank {self._feed.share.rank} of {self._feed.share.world_size}"
        return f"<Loader at step {self.step:,}{length}, {share}>"

    @property
    def step(self) -> int:
        """The step of the next batch. It counts batches handed over, never prefetched ones."""
        return self._feed.step

    def __len__(self) -> int:
        """Count the steps from 0 to the end. Every rank gets the same number."""
        if self._stream.length is None:
            raise TypeError("An endless loader has no length. Pass epochs or steps.")
        return self._stream.length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        """Yield the batches from `step` on. A loader that has run to its end starts again from 0.

        A loader that `seek` or a state put at its end first yields nothing, so that resuming a
        finished run does not train on it again.
        """
        share = self._feed.share
        return self._feed.iterate(share, lambda batches: map(share.in_microbatches, batches))

    def batch(self, step: int) -> Batch:
        """Read this rank's slice of any step, without moving the loader."""
        step, share = self._stream.checked_step(step), self._feed.share
        share.refuse_if_launched()
        return share.in_microbatches(self._stream.read(step, 1, share).batch(0))

    def seek(self, step: int) -> None:
        """Make `step` the next batch, even in the middle of a loop. It reads nothing."""
        self._feed.seek(self._stream.checked_step(step, may_be_end=True))

    def state_dict(self, *, step: int | None = None) -> dict[str, Any]:
        """Return the state now, or at `step`: a small, JSON-safe dict, equal on every rank."""
        if step is None and (reader := self._feed.tracker.reader()):
            raise UsageError(
                f"{reader} read ahead of your loop, so this loader cannot tell how far you are. "
                "Pass the number of finished steps, as in loader.state_dict(step=step)."
            )
        step = self.step if step is None else self._stream.checked_step(step, may_be_end=True)
        return states.to_dict(states.capture(self._stream, step, self._loaded))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a state. Any change that would alter the steps before it is refused."""
        self.seek(self._feed.checked_step_of(state))
        self._loaded = states.from_dict(state)

    def summary(self, *, steps: int | None = None) -> dict[str, Any]:
        """Report rows per epoch, padding, drops, and each source's epochs over `steps`.

        `steps` is the loader's length by default. No tokens are read. The dict prints as a table.
        """
        steps = None if steps is None else self._stream.checked_step(steps, may_be_end=True)
        return summarize(self._stream, self._stream.length if steps is None else steps)

    def trace(self, step: int) -> list[list[tracing.Span]]:
        """List the documents in each row of `batch(step)`, in order. A padding row has none."""
        return tracing.trace(self._stream, self._feed.share, self._stream.checked_step(step))

    def steps_of(
        self, document: int, *, source: str | None = None, start: int = 0, stop: int | None = None
    ) -> list[int]:
        """List the steps from `start` to before `stop` in which some rank reads a document."""
        stream = self._stream
        ends = [end for end in (stop, stream.length) if end is not None]
        if not ends:
            raise UsageError(
                f"This loader is endless. Pass {option('stop')}, the step at which to stop looking."
            )
        stop = min(whole_number(option("stop"), end) for end in ends)
        stop = stream.checked_step(stop, may_be_end=True)
        steps = range(whole_number(option("start"), start, minimum=0), stop)
        return tracing.steps_of(stream, source, document, steps)


def _each(convert: Callable[[Any], T], choice: object) -> T | dict[str, T]:
    """Convert an option that may be given for each source."""
    if isinstance(choice, Mapping):
        return {name: convert(own) for name, own in choice.items()}
    return convert(choice)


def feed_of(loader: Loader) -> Feed:
    """Return the loader's interface for adapters."""
    if not isinstance(loader, Loader):
        raise UsageError(f"Pass a tl.Loader, not a {type(loader).__name__}.")
    return loader._feed
