"""Decontamination: find the documents that have a benchmark's text in them.

    search = Decontamination(options, storage)      # reads the benchmarks, or raises
    scan = search.measure(runner.scratch)           # a Measure, for `runner.ensure`
    for piece in pieces:
        documents, values, matches = search.drops(runner.results(storage, scan, piece), kept)
    hits, items = search.hits(), search.items()     # to be saved with the view

`options.py` and `findings.py` import nothing heavy. A document can match many items, so some of the
scan's arrays have a row for each match and not for each document: they are joined end to end.
"""
