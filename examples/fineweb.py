"""Run FineWeb's recipe, from WARC files to batches.

    pip install '.[html,language]'
    python examples/fineweb.py crawl/ --out data/fineweb

Give it one crawl at a time, since FineWeb removes duplicates within each crawl. Run it again after
a crash or with other limits, and it redoes only what has changed.

What differs from FineWeb:

- Steps that edit text run in the build, so before all filters. FineWeb removes C4's lines after
  Gopher's rules, which here see the shorter page. It masks addresses last, whereas here pages that
  differ only in an address are exact duplicates.
- The language comes from CLD2, and its score is a share of the text. FineWeb uses fastText.
- A page goes only if its similarity to a kept page reaches 0.75. FineWeb aims at that with MinHash,
  but checks no pair, and keeps one page of each chain of matches.
- FineWeb first drops pages by a list of blocked URLs, which is not included. `where` can use `url`.
"""

import argparse
import json
from pathlib import Path

import tokenloom as tl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("crawl", nargs="+", help="WARC files, folders, globs or URLs")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tokenizer", default="gpt2")
    parser.add_argument("--decontaminate", action="append", default=[], help="benchmarks")
    parser.add_argument("--seq-len", type=int, default=2048)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()

    pages = tl.build(
        args.crawl,
        args.out / "pages",
        tokenizer=args.tokenizer,
        clean=["html", "c4-lines", "mask-pii"],
        keep=["url", "date"],
    )
    # The language is a step of its own, so that other languages are not dropped as bad English.
    english = pages.where("language == 'en' and language_score >= 0.65")
    kept = tl.curate(
        english,
        args.out / "kept",
        filters=["gopher-repetition", "gopher-quality", "c4", "fineweb"],
        dedup="near",
        threshold=0.75,
        decontaminate=args.decontaminate,
    )
    print(json.dumps({"pages": len(pages), "english": len(english), "kept": len(kept)}))

    loader = tl.Loader(
        kept, seq_len=args.seq_len, global_batch_size=args.batch_size, steps=args.steps
    )
    for step, batch in enumerate(loader):
        print(json.dumps({"step": step, "shape": batch["input_ids"].shape}))


if __name__ == "__main__":
    main()
