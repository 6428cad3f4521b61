"""Batches as a `tf.data.Dataset`.

strategy.distribute_datasets_from_function(lambda context: dataset(loader, context))
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tokenloom.core.errors import UsageError
from tokenloom.frameworks._common import checked, needing
from tokenloom.loading.loader import Copies, Loader
from tokenloom.loading.prefetch import batches
from tokenloom.loading.ranks import Chosen
from tokenloom.loading.window import Batch

with needing("tensorflow"):
    import tensorflow as tf

__all__ = ["dataset"]


def dataset(loader: Loader, context: Any = None) -> Any:
    """The loader's batches from its `step` on, as dicts of tensors.

    Given a `tf.distribute.InputContext`, it yields the slices of this host's replicas in turn, and
    the loader's `rank` plays no part. Shapes are static, apart from what a staged batch size or
    bucketing varies. `tf.data` reads ahead, so the loader does not move: save its state with
    `loader.state_dict(step=step)`.
    """
    stream, shares = checked(loader)._stream, [loader._share]
    sizes = [size for _, size in stream.schedule.sizes]
    if context is not None:
        if not isinstance(context, tf.distribute.InputContext):
            raise UsageError(
                "context is what distribute_datasets_from_function passes its function."
            )
        replicas, host = context.num_replicas_in_sync, context.input_pipeline_id
        each = replicas // context.num_input_pipelines
        ranks = range(host * each, (host + 1) * each)
        shares = [replace(loader._share, rank=rank, world_size=replicas) for rank in ranks]
        shares[0].warn_if_uneven(sizes)
    together = Chosen(choose=lambda size: np.concatenate([share.slots(size) for share in shares]))

    finished: set[int] = set()  # a pass from each of these steps has run to the end

    def generate() -> Iterator[Batch]:
        first = loader._first_step()
        start = 0 if first in finished else first
        loader._copies = Copies("The threads of tf.data")
        for batch in batches(stream, together, start, background=loader._prefetch):
            parts = {key: np.split(rows, len(shares)) for key, rows in batch.items()}
            for number in range(len(shares)):
                yield loader._shaped({key: rows[number] for key, rows in parts.items()})
        finished.add(first)

    micro = loader._share.microbatch_size
    heights = {shares[0].height(size) // (micro or 1) for size in sizes}
    lead = [heights.pop() if len(heights) == 1 else None, *([micro] if micro else [])]
    signature = {
        key: tf.TensorSpec([*lead, width], kind) for key, (kind, width) in stream.layout().items()
    }
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    made = tf.data.Dataset.from_generator(generate, output_signature=signature)
    return made.prefetch(2 * len(shares)).with_options(options)
