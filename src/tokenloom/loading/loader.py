"""`Loader`: one rank's position in the stream of batches."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, TypeVar

from tokenloom.core.errors import UsageError, whole_number
from tokenloom.loading import state as states
from tokenloom.loading import tracing
from tokenloom.loading.blocks import BlockShuffle
from tokenloom.loading.features import FeatureTokens
from tokenloom.loading.mix import Mix
from tokenloom.loading.objectives import Objective
from tokenloom.loading.packing.rows import Packing
from tokenloom.loading.prefetch import batches
from tokenloom.loading.ranks import Share, choose_share
from tokenloom.loading.stream import BatchStream
from tokenloom.loading.summary import summarize
from tokenloom.loading.tracing import Span
from tokenloom.loading.window import Batch
from tokenloom.store.dataset import Dataset

T = TypeVar("T")


class Copies:
    """Tells whether something reads the batches without moving the loader, as workers do."""

    def __init__(self, reader: str | None = None) -> None:
        self._reader = reader

    def reader(self) -> str | None:
        return self._reader

    def note_placed(self, step: int) -> None:
        """The loader's step is right again."""
        self._reader = None


class Loader:
    """Training batches, as dicts of NumPy arrays: this rank's slice of each global batch.

    The data, the settings, the seed and the step decide a global batch. So any step can be had
    at once, and a state resumes on any number of ranks. docs/loading.md has the details.

    Args:
        data: A dataset, or a `Mix` of them.
        seq_len: Positions in a row.
        global_batch_size: Rows in a step over all ranks; a number, or `{first step: size}`.
        seed: Decides the shuffle.
        rank, world_size: The data-parallel position. Required under a distributed launch.
        microbatch_size: Reshapes each array to `(n, microbatch_size, ...)`.
        epochs, steps: Where to stop, whichever comes first. With neither it is endless.
        drop_last: Drop the last batch of the last epoch if it is not full, and do not pad it.
        shuffle: "full", "none", or "block" for remote or cold storage; see `tl.BlockShuffle`.
        packing: How documents become rows: "concat", "random", "best_fit", "padded" or "bucketed",
            or an object such as `tl.BestFit(overflow="drop")`.
        objective: What to predict. `tl.Causal()` by default, `tl.Masked()` or `tl.Holes()`.
        features: For data that has them: True for raw, `tl.FeatureTokens()`, or False for none.
        pad_id: By default the tokenizer's padding id, else its EOS, else 0.
        prefetch: Whether a background thread reads ahead. It never changes a batch or the state.
    """

    __module__ = "tokenloom"

    def __init__(
        self,
        data: Dataset | Mix,
        *,
        seq_len: int,
        global_batch_size: int | Mapping[int, int],
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        microbatch_size: int | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        drop_last: bool = False,
        shuffle: str | BlockShuffle = "full",
        packing: str | Packing | None = None,
        objective: Objective | None = None,
        features: FeatureTokens | bool = True,
        pad_id: int | None = None,
        prefetch: bool = True,
    ) -> None:
        self._share = choose_share(rank, world_size, microbatch_size)
        self._stream = BatchStream(
            data,
            seq_len=seq_len,
            global_batch_size=global_batch_size,
            seed=seed,
            epochs=epochs,
            steps=steps,
            drop_last=drop_last,
            shuffle=shuffle,
            packing=packing,
            objective=objective,
            features=features,
            pad_id=pad_id,
        )
        self._share.warn_if_uneven(size for _, size in self._stream.schedule.sizes)
        self._prefetch = bool(prefetch)
        self._step = 0
        self._placed = False  # whether the step was set since the last iteration began
        self._remembered: dict[str, states.SourceState] = {}
        self._copies = Copies()

    def __repr__(self) -> str:
        length = "" if self._stream.length is None else f" of {self._stream.length:,}"
        share = f"rank {self._share.rank} of {self._share.world_size}"
        return f"<Loader at step {self._step:,}{length}, {share}>"

    @property
    def step(self) -> int:
        """The step of the next batch. It counts batches handed over, never prefetched ones."""
        return self._step

    def __len__(self) -> int:
        """The number of steps from 0 to the end, the same on every rank."""
        if self._stream.length is None:
            raise TypeError("An endless loader has no length. Pass epochs or steps.")
        return self._stream.length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        """The batches from `step` on. A loader that has run to its end starts again from 0.

        One that was put at its end, by `seek` or by a state, first yields nothing, so resuming a
        finished run does not train on it again.
        """
        return self._deliver(self._share, lambda found: map(self._shaped, found))

    def _first_step(self) -> int:
        """Where a new iteration begins."""
        return 0 if self._step == self._stream.length and not self._placed else self._step

    def _deliver(
        self, share: Share, convert: Callable[[Iterator[Batch]], Iterator[T]]
    ) -> Iterator[T]:
        """Iterate through an adapter, which may read ahead: only what it hands over is counted."""
        self._step = self._first_step()
        self._stream.refuse_absent(self._step, self._stream.length)
        self._copies.note_placed(self._step)
        return self._iterate(share, convert)

    def _iterate(
        self, share: Share, convert: Callable[[Iterator[Batch]], Iterator[T]]
    ) -> Iterator[T]:
        while self._step != self._stream.length:
            step = self._step
            with closing(batches(self._stream, share, step, background=self._prefetch)) as rest:
                for batch in convert(rest):
                    self._step = step = step + 1
                    self._placed = False
                    yield batch
                    if self._step != step:  # the caller has moved the loader
                        break
        self._placed = False

    def batch(self, step: int) -> Batch:
        """This rank's slice of any step, without moving the loader."""
        step = self._stream.checked_step(step)
        return self._shaped(self._stream.read(step, 1, self._share).batch(0))

    def seek(self, step: int) -> None:
        """Make `step` the next batch, also in the middle of a loop. It reads nothing."""
        self._step = self._stream.checked_step(step, may_be_end=True)
        self._placed = True
        self._copies.note_placed(self._step)

    def state_dict(self, *, step: int | None = None) -> dict[str, Any]:
        """A small, JSON-safe dict that is the same on every rank: as of now, or as of `step`."""
        if step is None and (reader := self._copies.reader()):
            raise UsageError(
                f"{reader} read ahead of your loop, so this loader cannot tell how far you are. "
                "Pass the number of finished steps, as in loader.state_dict(step=step)."
            )
        step = self._step if step is None else self._stream.checked_step(step, may_be_end=True)
        return states.to_dict(states.capture(self._stream, step, self._remembered))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state. Any change that would alter the steps before it is refused."""
        saved = states.from_dict(state)
        states.refuse_changes(saved, self._stream)
        self.seek(saved.step)
        corpus = self._stream.corpus
        gone = set(corpus.names) - corpus.present.keys()
        self._remembered = {name: was for name, was in saved.sources.items() if name in gone}

    def summary(self, *, steps: int | None = None) -> dict[str, Any]:
        """Rows per epoch, padding, drops, and each source's epochs over `steps`. It prints well.

        `steps` is the loader's length by default. No tokens are read.
        """
        steps = None if steps is None else self._stream.checked_step(steps, may_be_end=True)
        return summarize(self._stream, self._stream.length if steps is None else steps)

    def trace(self, step: int) -> list[list[Span]]:
        """For each row of `batch(step)`, its documents in order. A padding row has none."""
        return tracing.trace(self._stream, self._share, self._stream.checked_step(step))

    def steps_of(
        self, document: int, *, source: str | None = None, start: int = 0, stop: int | None = None
    ) -> list[int]:
        """The steps from `start` to before `stop` in which some rank reads a document."""
        stream = self._stream
        ends = [end for end in (stop, stream.length) if end is not None]
        if not ends:
            raise UsageError(
                "This loader is endless. Pass stop=, the step at which to stop looking."
            )
        stop = stream.checked_step(min(whole_number("stop", end) for end in ends), may_be_end=True)
        steps = range(whole_number("start", start, minimum=0), stop)
        return tracing.steps_of(stream, source, document, steps)

    def _shaped(self, batch: Batch) -> Batch:
        if (size := self._share.microbatch_size) is None:
            return batch
        return {key: rows.reshape(-1, size, rows.shape[1]) for key, rows in batch.items()}
