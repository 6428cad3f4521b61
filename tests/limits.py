"""The only place where tests change the product's internal constants.

Lower limits let a few kB of input reach the code that otherwise needs gigabytes.
"""

from contextlib import contextmanager

import pytest

CONSTANTS = {
    "group_bytes": ["building.plan.GROUP_BYTES"],
    "group_files": ["building.plan.GROUP_FILES"],
    "range_bytes": ["building.plan.RANGE_BYTES"],
    "block_bytes": ["building.worker.BLOCK", "sources.reading.BLOCK"],
    "piece_bytes": ["building.checkpoints._PIECE_BYTES"],
    "worker_seconds": ["building.executors.local._WORTH_A_PROCESS"],
    "document_bytes": ["sources.readers.plain_text.MAX_DOCUMENT", "sources.encodings.MAX_DOCUMENT"],
    "page_bytes": ["sources.readers.html.MAX_PAGE", "sources.readers.responses.MAX_PAGE"],
    "drive_url": ["sources.registry.DRIVE"],
    "large_bytes": [
        *(f"building.{module}.LARGE" for module in ("worker", "outputs.text", "outputs.cleaned")),
        *(f"sources.readers.{name}.LARGE" for name in ("arrow", "cleaned", "json", "plain_text")),
        *("sources.readers.LARGE", "sources.encodings.LARGE"),
        *("sources.readers.arrow._MOST_BYTES", "building.worker._MOST_GATHERED"),
    ],
    "utf8_piece": ["core.utf8.PIECE"],
    "json_piece": ["sources.readers.json.BLOCK", "sources.readers.large_json.BLOCK"],
    "batch_bytes": ["sources.readers.parquet_pages.BATCH_BYTES"],
    "few_indices": ["sources.readers.parquet_pages._FEW_VALUES"],
    "max_uncut": ["tokenization.cutting.MAX_UNCUT"],
    "compiler_seconds": ["cleaning.code.compiler.SECONDS"],
    "uncut_text": ["tokenization.cutting.LONG"],
    "text_piece": ["tokenization.cutting._PIECE"],
    "engine_cache_bytes": ["tokenization.engines.gigatoken._MAX_GROWTH"],
    "searched_at_once": ["tokenization.searching._CHUNK"],
    "searched_before_compiling": ["tokenization.searching._COMPILE_AFTER"],
    "cache_buckets": ["tokenization.engines.native.cache.BUCKETS"],
    "cache_arena": ["tokenization.engines.native.cache.ARENA"],
    "native_start_seconds": [
        f"tokenization.engines.native.{n}" for n in ("_LOADING", "_COMPILING")
    ],
    "first_pause": ["io.retries._FIRST_PAUSE"],
    "shard_tokens": ["store.writer.SHARD_TOKENS"],
    "shard_documents": ["store.writer.SHARD_DOCUMENTS"],
    "inline_shards": ["store.shard_table.MAX_INLINE"],
    "file_objects": ["store.column.MAX_FILES"],
    "ends_in_memory": ["store.ends.MAX_LOADED"],
    "reads_before_mapping": ["store.column.MAP_AFTER"],
    "tokens_read_at_once": ["store.storage._PIECE"],
    "tokens_in_a_run": ["store.storage._RUN"],
    "view_lot": ["store.views.selection.LOT"],
    "annotated_documents": ["building.annotating.PIECE_DOCUMENTS"],
    "curated_documents": ["curation.pieces.PIECE_DOCUMENTS"],
    "bits_in_memory": ["curation.bits.IN_MEMORY"],
    "drops_read_at_once": ["store.views.drops._LOT"],
    "exported_tokens": ["formats.export.FILE_TOKENS"],
    "converted_tokens": [
        f"formats.{module}.BLOCK" for module in ("conversion", "loader_rows", "arrow", "mds")
    ],
    "parquet_row_tokens": ["formats.arrow.MAX_ROW"],
    "plan_group": ["loading.packing.planning.GROUP"],
    "plan_in_memory": ["loading.packing.plans.MAX_IN_MEMORY"],
    "planning_cores": ["loading.packing.planning.usable_cores"],  # a function
    "plan_decoded_at_once": ["loading.packing.plans.DECODED_AT_ONCE"],
    "plan_weighted_lot": ["loading.packing.planning._WEIGHTED_LOT"],
    "unsaved_rows_kept": ["loading.packing.unsaved.FEW_ROWS"],
    "seconds_before_progress": ["core.progress._MOMENT"],
    "dedup_rows": ["curation.dedup.partitions.LOT"],
    "dedup_tokens": ["curation.dedup.near.TOKENS_AT_ONCE"],
    "dedup_seconds": ["curation.dedup.partitions._WORTH_AN_EXECUTOR"],
    "hashes_sorted_at_once": ["reporting.duplicates.BUCKET"],
}


def set_limits(patch, **values):
    for name, value in values.items():
        for constant in CONSTANTS[name]:
            patch.setattr(f"tokenloom.{constant}", value)


def age_files(patch):
    """Treat every file as written long ago, so that its size and time are trusted."""
    for module in ("cache", "local_file"):
        patch.setattr(f"tokenloom.io.{module}.settled", lambda *_: True)


@contextmanager
def limited(*, old_files=False, **values):
    """The `limits` and `old_files` fixtures, for Hypothesis and for fixtures of a wider scope."""
    with pytest.MonkeyPatch.context() as patch:
        set_limits(patch, **values)
        if old_files:
            age_files(patch)
        yield
