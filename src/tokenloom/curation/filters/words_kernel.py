"""The kernel that goes through the words of each line: it counts them, and hashes each."""

from typing import Any

import numpy as np

from tokenloom.core.intrinsics import bytes_below, bytes_equal, first_flagged
from tokenloom.curation.filters.characters_kernel import (
    HIGH_BITS,
    LETTER,
    NO_PUNCTUATION,
    SPACE,
    TERMINAL,
    WORD_PART,
    between,
    flags_at,
    flags_in,
    hash_span,
    pack,
    packed,
    signed,
)
from tokenloom.curation.filters.columns_kernel import (
    C4_PHRASES,
    HAS_COPY,
    JAVASCRIPT,
    LETTERLESS_WORDS,
    LOREM_IPSUM,
    POLICY,
    SENTENCES,
    SIGN_CHARS,
    SIGNS,
    STOP_WORDS,
    WORD_CHARS,
    WORDS,
)
from tokenloom.curation.filters.splitting_kernel import split_chunk
from tokenloom.io.machine_code import kernel

_STOP_WORDS = np.array(
    [pack(word) for word in ["the", "be", "to", "of", "and", "that", "have", "with"]]
)
_BLANK, _TAB = b" \t"
_FEWEST_CHUNKS, _LONGEST_CHUNK = 3, 1000
"""C4 removes a line with fewer chunks between white space, or with a longer one."""


@kernel
def count_words(
    text: Any, codes: Any, flags: Any, lines: Any, ends: Any, words: Any, before: Any, table: Any
) -> None:
    """Write a number for each word, and the characters in all words before it.

    The number is the word itself if it has up to 8 characters of ASCII, and else its hash.
    Sentences are counted as spaCy does: one starts at the first word after a terminal mark.
    """
    count = chars = before[0] = bits = 0
    is_judged = False
    for line in range(len(lines)):
        document, at, stop = lines[line, 0], signed(lines[line, 1]), signed(lines[line, 2])
        first, chars_before = count, chars
        chunks = longest = letterless = signs = sign_chars = has_ended = 0
        sentences = 1
        while at < stop:
            letters = between(text, at, 0x61, 0x7A) | between(text, at, 0x41, 0x5A)
            plain = end = at + first_flagged(~letters)
            if flags_at(text, flags, end) & SPACE:
                if end > at:  # most chunks are one word of plain letters
                    is_short = end - at <= 8
                    number = packed(text, at, end) if is_short else hash_span(text, codes, at, end)
                    chars += end - at
                    words[np.uint64(count)], before[np.uint64(count + 1)] = number, chars
                    count, chunks = count + 1, chunks + 1
                    sentences, has_ended = sentences + has_ended, 0
                else:
                    blanks = bytes_equal(text, end + 1, _BLANK) | bytes_equal(text, end + 1, _TAB)
                    end += first_flagged(~blanks)
                at = end + 1
                continue
            while not flags_at(text, flags, end) & SPACE:
                end += 1 + first_flagged(bytes_below(text, end + 1, 0x21))
            chunks, longest = chunks + 1, max(longest, end - at)
            for word in range(split_chunk(text, flags, at, plain, end, ends)):
                end = signed(ends[word])
                found, size = flags_in(text, flags, at, end), end - at
                number = packed(text, at, min(end, at + 8))
                if size > 8 or number & HIGH_BITS or not text[np.uint64(end - 1)]:
                    number = hash_span(text, codes, at, end)
                chars += size
                words[np.uint64(count)], before[np.uint64(count + 1)] = number, chars
                count += 1
                letterless += not found & LETTER
                if not found & WORD_PART:
                    signs, sign_chars = signs + 1, sign_chars + size
                if found & TERMINAL and size == 1:
                    has_ended = 1
                elif found & NO_PUNCTUATION:
                    sentences, has_ended = sentences + has_ended, 0
                at = end
            at += 1

        if bits == HAS_COPY:  # this is the copy, of which only the sentences count
            count, chars = first, chars_before
        else:
            is_judged = chunks >= _FEWEST_CHUNKS and longest <= _LONGEST_CHUNK
            table[document, WORDS] += count - first
            table[document, WORD_CHARS] += chars - chars_before
            table[document, LETTERLESS_WORDS] += letterless
            table[document, SIGNS] += signs
            table[document, SIGN_CHARS] += sign_chars
        bits = signed(lines[line, 3])
        if is_judged and bits != HAS_COPY:
            # C4 removes a line about JavaScript before it looks for brackets.
            table[document, C4_PHRASES] |= bits & LOREM_IPSUM if bits & JAVASCRIPT else bits
            table[document, SENTENCES] += 0 if bits & (JAVASCRIPT | POLICY) else sentences

    first = 0
    for document in range(len(table)):
        stop = first + table[document, WORDS]
        for stop_word in range(len(_STOP_WORDS)):
            matches = 0
            for word in range(stop - first):
                matches += words[np.uint64(first + word)] == _STOP_WORDS[stop_word]
            table[document, STOP_WORDS] += matches > 0
        first = stop
