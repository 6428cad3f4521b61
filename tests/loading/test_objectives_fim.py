from collections import Counter
from itertools import groupby

import numpy as np
import pytest
import tokenizers

import tokenloom as tl
from tests.loading.support import numbered, take
from tests.support import build, jsonl, put

PRE, MID, SUF, BOS, EOS = 9001, 9002, 9003, 257, 258
MARKERS = {"prefix_id": PRE, "middle_id": MID, "suffix_id": SUF}
PACKINGS = ["concat", "random", "best_fit", "padded", "bucketed"]
LENGTHS = [5, 1, 40, 2, 3, 17, 1, 1, 9, 13, 12, 14, 2, 26]


def undone(tokens):
    """Put a rearranged sequence back in order. What follows its last suffix token stays last."""
    if PRE not in tokens:
        return tokens
    pre, suf, mid = map(tokens.index, (PRE, SUF, MID))
    assert pre < suf < mid and tokens[:pre] in ([], [BOS])
    end = len(tokens) - (tokens[-1] == EOS)
    parts = tokens[:pre], tokens[pre + 1 : suf], tokens[mid + 1 : end], tokens[suf + 1 : mid]
    return [token for part in (*parts, tokens[end:]) for token in part]


def segments(batch, row):
    """Each document's columns in a row."""
    runs = groupby(enumerate(batch["segment_ids"][row].tolist()), lambda cell: cell[1])
    return [[at for at, _ in run] for number, run in runs if number]


def sequences(loader, step, data):
    """Yield each span, its columns, and whether its last target is of the same document."""
    batch = loader.batch(step)
    for row, spans in enumerate(loader.trace(step)):
        for span, columns in zip(spans, segments(batch, row), strict=True):
            own = {key: rows[row, columns].tolist() for key, rows in batch.items()}
            after = batch["input_ids"][row, columns[-1] + 1] if span is not spans[-1] else None
            yield span, own, span.stop < len(data[span.document]), after


@pytest.fixture(scope="module")
def byte_tokenizer(tmp_path_factory):
    return tl.train_tokenizer([], tmp_path_factory.mktemp("t"), base="bytes", quiet=True)


@pytest.mark.parametrize("has_ends", [False, True])
@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("rate", [0.5, 1])
def test_undoing_fim_gives_the_text_and_each_target_is_the_next_token(
    tmp_path, byte_tokenizer, packing, has_ends, rate
):
    documents = [[BOS, *own, EOS] if has_ends else own for own in numbered(LENGTHS)]
    data = tl.write(documents, tmp_path / "d", tokenizer=byte_tokenizer if has_ends else None)
    fim = tl.FIM(rate, **MARKERS)
    loader = tl.Loader(data, seq_len=16, global_batch_size=6, packing=packing, objective=fim)
    stream = [token for own in documents for token in own]
    for step in range(8):
        for span, own, is_inside, after in sequences(loader, step, documents):
            inputs, targets = own["input_ids"], own["targets"]
            assert targets[:-1] == inputs[1:]
            assert own["position_ids"] == list(range(len(inputs)))
            text = documents[span.document][span.start : span.stop + 1]
            assert undone(inputs + targets[-1:] * is_inside) == text
            assert rate < 1 or PRE in inputs or not set(text) - {BOS, EOS}
            if not is_inside:
                following = stream[sum(map(len, documents[: span.document + 1]))]
                assert targets[-1] == (following if after is None else after)


@pytest.mark.parametrize("packing", ["concat", "best_fit", "padded", "bucketed"])
def test_an_epoch_loses_no_target_to_the_markers(tmp_path, packing):
    data = tl.write(documents := numbered(LENGTHS), tmp_path / "d")
    options = {"seq_len": 16, "global_batch_size": 3, "packing": packing, "epochs": 1}
    batches = take(tl.Loader(data, objective=tl.FIM(1, **MARKERS), **options))
    seen = {token for batch in batches for row in batch["targets"] for token in row}
    wanted = [token for own in documents for token in (own if packing == "concat" else own[1:])]
    assert seen >= set(wanted[1:])


def test_rows_are_the_same_without_all_ends_in_memory(tmp_path, limits):
    a, b = (tl.write(numbered(own), tmp_path / str(own[0])) for own in (LENGTHS, LENGTHS[::-1]))
    options = {"seq_len": 8, "global_batch_size": 40, "objective": tl.FIM(**MARKERS), "steps": 3}
    from_table = take(tl.Loader(tl.Mix({"a": a, "b": b}), **options))
    limits(ends_in_memory=0)
    assert take(tl.Loader(tl.Mix({"a": a, "b": b}), **options)) == from_table


def test_rates_layouts_and_cuts_follow_their_laws(tmp_path):
    data = tl.write([[1, 2, 3, 4]], tmp_path / "d")
    fim = tl.FIM(rate=0.8, spm_rate=0.25, **MARKERS)
    batch = tl.Loader(
        data, seq_len=6, global_batch_size=20_000, packing="padded", objective=fim
    ).batch(0)
    rows = np.column_stack([batch["input_ids"], batch["targets"][:, -1]]).tolist()
    expected, text = Counter({(1, 2, 3, 0, 0, 0, -100): 0.2}), [1, 2, 3, 4]
    for a, b in (sorted((one, other)) for one in range(5) for other in range(5)):
        expected[PRE, *text[:a], SUF, *text[b:], MID, *text[a:b]] += 0.8 * 0.75 / 25
        expected[PRE, SUF, *text[b:], MID, *text[:b]] += 0.8 * 0.25 / 25
    found = {row: times / 20_000 for row, times in Counter(map(tuple, rows)).items()}
    assert found == pytest.approx(expected, abs=0.008)


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
def test_weights_and_token_types_move_with_their_tokens(tmp_path, packing):
    documents = numbered(LENGTHS)
    records = [
        {"ids": own, "weights": [t % 3 / 2 for t in own], "token_type_ids": own}
        for own in documents
    ]
    data = tl.write(records, tmp_path / "d")
    packing = tl.BestFit(overflow="split") if packing == "best_fit" else packing
    fim = tl.FIM(0.8, **MARKERS)
    loader = tl.Loader(data, seq_len=16, global_batch_size=6, packing=packing, objective=fim)
    for step in range(8):
        for span, own, is_inside, _ in sequences(loader, step, documents):
            text = documents[span.document][span.start : span.stop + 1]
            inputs = own["input_ids"]
            owners = [text[0] if token > 9000 else token for token in inputs]
            assert own["token_type_ids"] == owners
            assert own["weights"][:-1] == [token % 3 / 2 for token in owners[1:]]
            assert own["targets"][:-1] == [
                token if owner % 3 else -100
                for token, owner in zip(inputs[1:], owners[1:], strict=True)
            ]
            if is_inside:
                (last,) = {*text} - {*inputs} or {MID}
                weight = (text[0] if last == MID else last) % 3 / 2
                assert (own["targets"][-1], own["weights"][-1]) == (
                    last if weight else -100,
                    weight,
                )


def tokenizer_with(names, special, folder):
    """A tokenizer of bytes, with more tokens."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    made = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    made.add_special_tokens(["<|endoftext|>"])
    (made.add_special_tokens if special else made.add_tokens)(names)
    return put(folder / "tokenizer.json", made.to_str())


@pytest.mark.parametrize(
    ("in_order", "special"),
    [
        ("<fim_prefix> <fim_suffix> <fim_middle>", True),
        ("<|fim_prefix|> <|fim_suffix|> <|fim_middle|>", False),
        ("▁<PRE> ▁<SUF> ▁<MID>", True),
        ("<｜fim▁begin｜> <｜fim▁hole｜> <｜fim▁end｜>", False),
    ],
)
def test_markers_are_found_by_their_usual_names(tmp_path, recwarn, in_order, special):
    data = tl.write(
        [[1, 2, 256]], tmp_path / "d", tokenizer=tokenizer_with(in_order.split(), special, tmp_path)
    )
    loader = tl.Loader(data, seq_len={0: 9, 1: 18}, global_batch_size=1, objective=tl.FIM(1))
    row = loader.batch(0)["input_ids"]
    assert row[row > 256].tolist() == [257, 258, 259]
    assert sum("not special tokens" in str(w.message) for w in recwarn) == (0 if special else 1)


@pytest.mark.parametrize("objective", [tl.FIM(1, **MARKERS), {"b": tl.FIM(1, **MARKERS)}])
def test_each_source_of_a_mix_keeps_its_own_bos_and_eos_at_the_ends(tmp_path, objective):
    put(tmp_path / "a.jsonl", jsonl(["some code"]))
    for name, ends in {"a": {"bos": False, "eos": 10}, "b": {"bos": 1, "eos": 256}}.items():
        build(tmp_path / "a.jsonl", tmp_path / name, tokenizer="bytes", workers=1, **ends)
    mix = tl.Mix({name: tl.open(tmp_path / name) for name in "ab"})
    options = {"seq_len": 16, "global_batch_size": 16, "packing": "padded", "source_ids": True}
    batch = tl.Loader(mix, objective=objective, **options).batch(0)
    assert set(batch["source_ids"]) == {0, 1}
    for row, source in enumerate(batch["source_ids"]):
        targets = batch["targets"][row]
        assert targets[targets >= 0][-1] == (256 if source else 10)
        assert not source or batch["input_ids"][row, :2].tolist() == [1, PRE]


def test_the_text_of_a_marker_in_code_stays_text(tmp_path):
    tokenizer = tokenizer_with(["<fim_prefix>", "<fim_suffix>", "<fim_middle>"], True, tmp_path)
    put(tmp_path / "a.jsonl", jsonl([code := 'stop = "<fim_middle>"']))
    build(tmp_path / "a.jsonl", tmp_path / "d", tokenizer=tokenizer, engine="reference", workers=1)
    options = {"seq_len": 32, "global_batch_size": 1, "objective": tl.FIM(1)}
    row = tl.Loader(tl.open(tmp_path / "d"), **options).batch(0)["input_ids"]
    assert row[row > 256].tolist() == [257, 258, 259] and (row < 256).sum() == len(code)


def test_a_document_that_has_a_marker_is_left_as_it_is(tmp_path):
    data = tl.write([[1, MID, 2, 3]], tmp_path / "d")
    loader = tl.Loader(data, seq_len=9, global_batch_size=1, objective=tl.FIM(1, **MARKERS))
    assert loader.batch(0)["input_ids"].tolist() == [[1, MID, 2, *[0] * 6]]


@pytest.mark.parametrize(
    ("options", "seq_len", "message"),
    [
        ({"prefix_id": 5}, 8, "Pass middle_id=, suffix_id= with ids"),
        (MARKERS | {"middle_id": PRE}, 8, "must differ"),
        (MARKERS, 3, "leaves no room"),
        ({"rate": 50}, 8, "from 0 to 1, not 50"),
    ],
)
def test_unusable_fim_options_are_refused(tmp_path, options, seq_len, message):
    data = tl.write([[1, 2, 3]], tmp_path / "d")
    with pytest.raises(tl.Error, match=message):
        tl.Loader(data, seq_len=seq_len, global_batch_size=1, objective=tl.FIM(**options))
