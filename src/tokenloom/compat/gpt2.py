"""The input function of the TPU GPT-2 code."""

from collections.abc import Mapping
from typing import Any

from tokenloom.api import tokens as tokens_api
from tokenloom.core.errors import UsageError, quoted, whole_number
from tokenloom.loading.loader import Loader
from tokenloom.store.dataset import Dataset

__all__ = ["gpt2_input"]


def gpt2_input(params: Mapping[str, Any]) -> Any:
    """Return an endless `tf.data.Dataset` of random windows, as int32 `(inputs, labels)`.

    `params` has `dataset` (a `Dataset`, or paths and globs joined by commas), `n_ctx`, and this
    host's `batch_size`. It may have `n_vocab`, and a TPU `context` or `dataset_index` with
    `dataset_num_shards`. tokenloom adds `seed`, and `step` to resume from.

    >>> params = {"dataset": tl.write([[1, 2, 3]], "data"), "n_ctx": 2, "batch_size": 1}
    >>> [part.numpy().tolist() for part in next(iter(gpt2_input(params)))]
    [[[1, 2]], [[2, 3]]]
    """
    from tokenloom.frameworks.tensorflow import dataset

    if missing := [name for name in ("dataset", "n_ctx", "batch_size") if not params.get(name)]:
        raise UsageError(f"params needs {quoted(missing)}.")
    data = params["dataset"]
    if not isinstance(data, Dataset):
        data = tokens_api.open(data.split(",") if isinstance(data, str) else data)
    n_ctx, n_vocab = whole_number("n_ctx", params["n_ctx"], minimum=1), params.get("n_vocab")
    if data.num_tokens <= n_ctx:
        raise UsageError(f"A window needs {n_ctx + 1:,} tokens, but there are {data.num_tokens:,}.")
    if n_vocab and data.vocab_size and data.vocab_size > n_vocab:
        raise UsageError(f"n_vocab is {n_vocab}, but the data has {data.vocab_size} ids. Raise it.")
    host, hosts = params.get("dataset_index", 0), params.get("dataset_num_shards", 1)
    if context := params.get("context"):
        host, hosts = context.current_input_fn_deployment()[1:3]
    loader = Loader(
        data,
        seq_len=n_ctx,
        global_batch_size=params["batch_size"] * hosts,
        seed=params.get("seed") or 0,
        rank=host,
        world_size=hosts,
        packing="random",
    )
    loader.seek(params.get("step", 0))
    return dataset(loader).map(lambda batch: (batch["input_ids"], batch["targets"]))
