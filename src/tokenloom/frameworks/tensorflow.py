"""Batches as a `tf.data.Dataset`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tokenloom.core.errors import UsageError
from tokenloom.frameworks._common import needing
from tokenloom.loading.batch import Batch
from tokenloom.loading.feed import ReadTracker
from tokenloom.loading.loader import Loader, feed_of
from tokenloom.loading.ranks import CustomShare

with needing("tensorflow"):
    import tensorflow as tf

__all__ = ["dataset"]


def dataset(
    loader: Loader, context: "tf.distribute.InputContext | None" = None
) -> "tf.data.Dataset":
    """Return the loader's batches from its `step` on, as dicts of tensors.

    Given the `context` of `distribute_datasets_from_function`, it yields the slices of this host's
    replicas in turn, and the loader's `rank` plays no part. Shapes are static, unless a schedule
    of batch sizes or lengths, or bucketing, varies them. `tf.data` reads ahead, so the loader does
    not move: save its state with `loader.state_dict(step=step)`.

    >>> loader = tl.Loader(tl.write([[1, 2, 3]], "data"), seq_len=2, global_batch_size=1, epochs=1)
    >>> [batch["targets"].numpy().tolist() for batch in dataset(loader)]
    [[[2, 3]]]
    """
    feed = feed_of(loader)
    shares, sizes = [feed.share], feed.batch_sizes
    if context is not None:
        if not isinstance(context, tf.distribute.InputContext):
            raise UsageError(
                "context is what distribute_datasets_from_function passes its function."
            )
        replicas, host = context.num_replicas_in_sync, context.input_pipeline_id
        each = replicas // context.num_input_pipelines
        ranks = range(host * each, (host + 1) * each)
        shares = [replace(feed.share, rank=rank, world_size=replicas) for rank in ranks]
        shares[0].warn_if_uneven(sizes)
    together = CustomShare(
        choose=lambda size: np.concatenate([share.slots(size) for share in shares])
    )

    finished: set[int] = set()  # a pass from each of these steps has run to the end

    def generate() -> Iterator[Batch]:
        first = feed.first_step()
        start = 0 if first in finished else first
        feed.tracker = ReadTracker("The threads of tf.data")
        for batch in feed.read_from(start, together):
            parts = {key: np.split(rows, len(shares)) for key, rows in batch.items()}
            for number in range(len(shares)):
                yield feed.share.in_microbatches({key: rows[number] for key, rows in parts.items()})
        finished.add(first)

    micro = feed.share.microbatch_size
    heights = {shares[0].height(size) // (micro or 1) for size in sizes}
    lead = [heights.pop() if len(heights) == 1 else None, *([micro] if micro else [])]
    signature = {
        key: tf.TensorSpec(lead if array.per == "row" else [*lead, array.width], array.dtype)
        for key, array in feed.layout.items()
    }
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    made = tf.data.Dataset.from_generator(generate, output_signature=signature)
    return made.prefetch(2 * len(shares)).with_options(options)
