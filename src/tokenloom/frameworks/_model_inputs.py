"""Turns our batches into the keyword arguments of a `transformers` model.

Causal models shift `labels` themselves, so `labels` is our `targets` moved one place to the right.
A row gets one more column for its last target, unless `shift_labels` carries the targets.
Encoders and encoder-decoders take `targets` as they are.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError, warn
from tokenloom.frameworks._common import refuse_preferences
from tokenloom.frameworks.torch import attention_mask
from tokenloom.loading.batch import IGNORE, Batch
from tokenloom.loading.feed import Feed

BORDER_KEYS = ("cu_seq_lens_q", "cu_seq_lens_k")
_INT32_KEYS = (*BORDER_KEYS, "seq_idx")
_FAIRSEQ_FIRST_TOKENS = ("<s>", "<s>NOTUSED", "<cls>")
_NO_MASK_FOR_ENCODERS = 'Use FlashAttention, or give the loader packing="padded".'


@dataclass(frozen=True, kw_only=True)
class InputFormat:
    """Everything that decides a model's inputs. It holds neither the loader nor the model."""

    causal: bool
    packed: bool
    """Whether a row can hold several documents that are to be kept apart."""
    has_decoder: bool
    """Whether the rows are for an encoder-decoder, which reads each as one text."""
    seq_len: int
    """The longest length."""
    pad_id: int
    exact_width: bool
    mask_dtype: torch.dtype | None
    """The type of the 4-D attention mask, or None for no such mask."""
    first_position: int = 0
    flatten: bool = False
    decoder_start: int | None = None
    """The id with which the model's decoder begins, if that is known."""

    @classmethod
    def of(
        cls,
        feed: Feed,
        *,
        model: torch.nn.Module | None = None,
        mask_dtype: torch.dtype | None = None,
        exact_width: bool = False,
    ) -> Self:
        refuse_preferences(feed)
        if feed.has_decoder and mask_dtype is not None:
            raise UsageError("An encoder-decoder takes no 4-D mask. Leave out mask_dtype.")
        made = cls(
            causal=feed.causal,
            packed=not (feed.one_document_per_row or feed.has_decoder),
            has_decoder=feed.has_decoder,
            seq_len=feed.seq_len,
            pad_id=feed.pad_id,
            exact_width=bool(exact_width),
            mask_dtype=mask_dtype,
        )
        if model is not None:
            return made.for_model(model)
        if made.causal or not made.packed:
            return made
        return replace(
            made, mask_dtype=mask_dtype or torch.float32, first_position=_guess_first_position(feed)
        )

    def for_model(self, model: torch.nn.Module) -> Self:
        """Suit the positions, the mask and the shape to a model."""
        config, mask_dtype = config_of(model), self.mask_dtype
        if self.has_decoder:
            if not config.is_encoder_decoder:
                raise UsageError(
                    f"The loader's objective is for an encoder-decoder, and {config.model_type} is "
                    "not one. Use a model such as T5, or another objective."
                )
            return replace(self, decoder_start=getattr(config, "decoder_start_token_id", None))
        if uses_flash(model):
            mask_dtype = None
        elif self.packed and not self.causal:
            mask_dtype = mask_dtype or next(model.parameters()).dtype
        if mask_dtype is not None and has_window(model, self.seq_len):
            raise UsageError(
                f"{config.model_type} has a sliding window, which a 4-D mask would replace. "
                + ("Leave out mask_dtype." if self.causal else _NO_MASK_FOR_ENCODERS)
            )
        # The kernels of linear attention take borders only if the batch is a single row.
        is_linear = "linear_attention" in (getattr(config, "layer_types", None) or ())
        return replace(
            self,
            mask_dtype=mask_dtype,
            first_position=first_position_of(model),
            flatten=self.packed and is_linear and mask_dtype is None,
        )

    @property
    def has_positions(self) -> bool:
        return self.causal or self.packed

    @property
    def has_borders(self) -> bool:
        return self.packed and (self.causal or self.mask_dtype is None)

    def rows(self, batch: Batch) -> Batch:
        """Make the arrays that have one entry for each row, `segment_ids` among them."""
        if "weights" in batch and not np.isin(batch["weights"], (0, 1)).all():
            warn("transformers cannot weight its loss: weights above 0 count as 1.")
        keys = batch.keys() & {"position_ids", "segment_ids", "token_type_ids"}
        keys -= set() if self.has_positions else {"position_ids"}
        made = {"input_ids": batch["input_ids"], "labels": batch["targets"]}
        made |= {key: batch[key] for key in sorted(keys)}
        if self.has_decoder:
            made["decoder_input_ids"] = self._with_decoder_start(batch["decoder_input_ids"])
        elif self.causal:
            labels = _widened(batch["targets"], IGNORE, front=True)
            if self.exact_width:
                # A model that does not know `shift_labels` loses only each row's last target.
                made |= {"labels": labels[:, :-1], "shift_labels": batch["targets"]}
            else:
                made["input_ids"], made["labels"] = _widened(made["input_ids"], self.pad_id), labels
                made |= {key: _widened(made[key], 0) for key in keys}
        if self.first_position and self.has_positions:
            made["position_ids"] = made["position_ids"] + self.first_position
        return made

    def _with_decoder_start(self, ids: NDArray[Any]) -> NDArray[Any]:
        """Put the model's first id in place of the default, which is padding."""
        if (start := self.decoder_start) is None:
            return ids
        if others := set(ids[:, 0].tolist()) - {start, self.pad_id}:
            raise UsageError(
                f"The objective begins the decoder with the id {min(others)}, but the model has "
                f"decoder_start_token_id={start}. Make them agree."
            )
        return _widened(ids[:, 1:], start, front=True)

    def borders(self, rows: Batch) -> dict[str, Any]:
        """Make what FlashAttention and recurrent layers read in place of a mask.

        It goes by the positions, since `Trainer` may have removed any other key from its rows.
        """
        if not self.has_borders:
            return {}
        if "position_ids" not in rows:
            raise UsageError("The rows have lost position_ids. Pass remove_unused_columns=False.")
        targets = rows.get("shift_labels", rows["labels"])
        if self.causal and "shift_labels" not in rows:
            targets = _widened(targets[:, 1:], IGNORE)
        begins = rows["position_ids"] == self.first_position
        # Every place of padding has the first position. Kernels are faster if they form one run.
        # A document's first place may lack a target too, but the place after it begins nothing.
        padding = begins & (targets == IGNORE) & _widened(begins[:, 1:], True)
        begins[:, 1:] &= ~(padding[:, :-1] & padding[:, 1:])
        edges = np.append(np.flatnonzero(begins), begins.size)
        return {
            "seq_idx": begins.cumsum().reshape(begins.shape) - 1,
            **dict.fromkeys(BORDER_KEYS, edges),
            **dict.fromkeys(("max_length_q", "max_length_k"), int(np.diff(edges).max())),
        }

    def with_mask(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """Replace `segment_ids` by whatever mask the model needs."""
        segments = tensors.pop("segment_ids")
        if self.mask_dtype is not None:
            mask = attention_mask(segments, causal=self.causal, dtype=self.mask_dtype)
            tensors["attention_mask"] = mask
        elif not self.has_positions:
            tensors["attention_mask"] = (segments > 0).long()
        return tensors

    def finish(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """Give a whole batch its last shape and types."""
        for key, value in tensors.items():
            if isinstance(value, torch.Tensor):
                value = value.int() if key in _INT32_KEYS else value
                tensors[key] = value.reshape(1, -1) if self.flatten and value.ndim == 2 else value
        # With a cache, causal models ignore positions that restart.
        return tensors | {"use_cache": False} if self.causal else tensors


def config_of(model: torch.nn.Module) -> Any:
    """Return the text settings of a model, which may be inside a wrapper such as DDP."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    for module in modules:
        if hasattr(config := getattr(module, "config", None), "get_text_config"):
            return config.get_text_config()  # type: ignore[union-attr]
    raise UsageError(f"model must be a model of transformers, not a {type(model).__name__}.")


def uses_flash(model: torch.nn.Module) -> bool:
    return "flash" in str(getattr(config_of(model), "_attn_implementation", None))


def has_window(model: torch.nn.Module, seq_len: int) -> bool:
    """Tell whether some layers attend to less than a whole row."""
    return bool((getattr(config_of(model), "sliding_window", None) or seq_len) < seq_len)


def first_position_of(model: torch.nn.Module) -> int:
    """RoBERTa and its relatives keep a position for padding, and count from the one after it."""
    for module in model.modules():
        table = getattr(module, "position_embeddings", None)
        if hasattr(module, "padding_idx") and getattr(table, "padding_idx", None) is not None:
            return int(table.padding_idx) + 1  # type: ignore[union-attr]
    return 0


def _guess_first_position(feed: Feed) -> int:
    """Tell RoBERTa's family by its tokenizers, which all have fairseq's first two ids."""
    special = feed.tokenizer.special if feed.tokenizer else {}
    if special.get("<pad>") != 1 or all(special.get(name) != 0 for name in _FAIRSEQ_FIRST_TOKENS):
        return 0
    warn(
        "The tokenizer is of RoBERTa's family, so positions count from 2, as those models expect. "
        "Pass model=model to take the first position from your model.",
        stacklevel=4,
    )
    return 2


def _widened(rows: NDArray[Any], fill: int, *, front: bool = False) -> NDArray[Any]:
    column = np.full((len(rows), 1), fill, rows.dtype)
    return np.concatenate([column, rows] if front else [rows, column], axis=1)
