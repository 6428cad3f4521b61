"""CPU stand-ins for GPU kernels. They take the real ones' arguments, and run each sequence alone.

Everything on the way to a kernel is the real code of `transformers`.
"""

import importlib
from itertools import pairwise

import torch
from transformers import modeling_flash_attention_utils as flash


def attend(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1)):
    back = torch.arange(q.shape[-3])[:, None] - torch.arange(k.shape[-3])
    allowed = (back >= 0) | (not causal)
    if window_size[0] >= 0:
        allowed &= (back <= window_size[0]) & (-back <= window_size[1])
    heads_first = (part.transpose(-2, -3) for part in (q, k, v))
    attention = torch.nn.functional.scaled_dot_product_attention
    return attention(*heads_first, allowed, scale=softmax_scale).transpose(-2, -3)


def attend_varlen(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k,
    softmax_scale=None, causal=False, window_size=(-1, -1),
):  # fmt: skip
    if not isinstance(cu_seqlens_q, torch.Tensor):  # PyTorch's operators show the value too
        raise RuntimeError(f"Expected a Tensor for cu_seqlens_q. Value: {cu_seqlens_q!r}")
    assert cu_seqlens_q.dtype == torch.int32 and torch.equal(cu_seqlens_q, cu_seqlens_k)
    assert max_seqlen_q == max_seqlen_k == cu_seqlens_q.diff().max() and cu_seqlens_q[-1] == len(q)
    parts = (slice(*ends) for ends in pairwise(cu_seqlens_q.tolist()))
    return torch.cat([attend(q[s], k[s], v[s], softmax_scale, causal, window_size) for s in parts])


def install_flash(monkeypatch):
    kernels = attend, attend_varlen, None, flash._pad_input, flash._unpad_input
    monkeypatch.setattr(flash, "_lazy_imports", lambda *_, **__: kernels)
    monkeypatch.setattr(flash, "_loaded_implementation", None)


def sequences(seq_idx):
    """Yield each run of one number as (rows, columns)."""
    assert seq_idx.dtype == torch.int32
    for row, numbers in enumerate(seq_idx):
        ends = numbers.unique_consecutive(return_counts=True)[1].cumsum(0).tolist()
        yield from ((slice(row, row + 1), slice(*pair)) for pair in pairwise([0, *ends]))


def convolution(plain):
    """causal-conv1d's `causal_conv1d_fn`, in which time is the last axis."""

    def kernel(x, *arguments, seq_idx=None, **options):
        if seq_idx is None:
            return plain(x, *arguments, **options)
        out = torch.empty_like(x)
        for row, part in sequences(seq_idx):
            out[row, :, part] = plain(x[row, :, part], *arguments, **options)
        return out

    return kernel


def scan(plain):
    """mamba-ssm's `mamba_chunk_scan_combined`."""

    def kernel(x, dt, A, B, C, *arguments, seq_idx=None, **options):
        if seq_idx is None:
            return plain(x, dt, A, B, C, *arguments, **options)
        out = torch.empty_like(x)
        for at in sequences(seq_idx):
            out[at] = plain(x[at], dt[at], A, B[at], C[at], *arguments, **options)
        return out

    return kernel


def delta_rule(plain):
    """flash-linear-attention's `chunk_gated_delta_rule`."""

    def kernel(q, k, v, g, beta, cu_seqlens=None, seq_idx=None, **options):
        if cu_seqlens is None:
            return plain(q, k, v, g, beta, **options)
        if len(q) != 1:
            raise ValueError("With cu_seqlens, the batch size must be 1.")
        parts = (slice(*ends) for ends in pairwise(cu_seqlens.tolist()))
        outs = [plain(*(x[:, s] for x in (q, k, v, g, beta)), **options)[0] for s in parts]
        return torch.cat(outs, dim=1), None

    return kernel


def install_recurrent(monkeypatch, model):
    module = importlib.import_module(type(model).__module__)
    for name, wrap in {
        "causal_conv1d_fn": convolution,
        "mamba2_chunk_scan": scan,
        "torch_chunk_gated_delta_rule": delta_rule,
    }.items():
        if hasattr(module, name):
            monkeypatch.setattr(module, name, wrap(getattr(module, name)))
