"""Attributes, views and Hugging Face's layouts in a bucket."""

import json

import pytest

import tokenloom as tl
from tests.loading.support import take
from tests.support import build, jsonl, texts_of


def rows(numbers):
    return "\n".join(
        json.dumps({"text": f"page {n} " * (n % 50), "n": n}) for n in numbers
    ).encode()


@pytest.mark.parametrize("shuffle", ["full", tl.BlockShuffle(tokens=2000, lanes=4)])
def test_a_view_in_a_bucket_gives_the_batches_of_a_copy(bucket, upload, tmp_path, shuffle):
    upload("in/a.jsonl", rows(range(1000)))
    build(f"{bucket}/in", f"{bucket}/web")
    web = build(f"{bucket}/in", f"{bucket}/web", keep="n")
    web = tl.annotate(web, "odd", lambda texts: [len(text) % 2 == 1 for text in texts], quiet=True)
    texts = [f"page {n} " * (n % 50) for n in range(1000) if n % 3 and n % 50]
    copy = tl.write([[*text.encode(), 256] for text in texts if len(text) % 2], tmp_path / "copy")
    places = [f"{bucket}/views/good", tmp_path / "good"]
    for place in places:
        web.where("n % 3 != 0 and odd").save(place)
    upload("in/a.jsonl", rows(range(9)))
    with pytest.warns(UserWarning, match='"odd" is missing'):
        build(f"{bucket}/in", f"{bucket}/web", prune=True)
    options = {"seq_len": 64, "global_batch_size": 8, "shuffle": shuffle, "pad_id": 0}
    for place in places:
        assert take(tl.Loader(tl.open(place), **options), 40) == take(
            tl.Loader(copy, **options), 40
        )
        assert not tl.check(place)["damaged"]


def test_a_folder_in_a_bucket_has_its_parts_and_odd_names(bucket, upload, tmp_path):
    for name in ("train/a.jsonl", "validation/a.jsonl", "test/a.jsonl", "train/b.data"):
        upload(f"in/{name}", jsonl([name]))
    upload("in/dataset_infos.json", b"{}")
    for source, more in {"in": [], "in/*/*": ["train/b.data"]}.items():
        assert texts_of(build(f"{bucket}/{source}", tmp_path / "d")) == ["train/a.jsonl", *more]
        assert texts_of(tl.open(tmp_path / "d", split="val")) == ["validation/a.jsonl"]
    with pytest.warns(UserWarning, match="will be trained on"):
        assert len(build([f"{bucket}/in/train", f"{bucket}/in/test"], tmp_path / "d")) == 2


def test_a_dataset_in_a_bucket_is_curated_in_parts_as_on_a_disk(bucket, upload, tmp_path, limits):
    limits(curated_documents=20)
    upload("in/a.jsonl", rows([*range(1, 50), *range(1, 9)]))
    options = {"rules": {"few-words": 6}, "dedup": "exact", "quiet": True}
    local = tl.curate(build(f"{bucket}/in", tmp_path / "web"), tmp_path / "kept", **options)
    web = build(f"{bucket}/in", f"{bucket}/web")
    assert tl.curate(web, f"{bucket}/kept", part="0/2", **options) is None
    kept = tl.curate(web, f"{bucket}/kept", part="1/2", **options)
    assert kept.version == local.version and len(kept) == 47
    assert kept.dropped() == local.dropped()
    assert tl.curate(web, f"{bucket}/kept", **options).version == local.version
