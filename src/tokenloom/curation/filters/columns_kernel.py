"""The columns of a document's counts, which the kernels fill and `statistics.py` reads."""

WORDS, WORD_CHARS, LETTERLESS_WORDS, SIGNS, SIGN_CHARS, STOP_WORDS = range(6)
"""Signs are the words that are only punctuation. Each stop word counts once."""
HASH_SIGNS, ELLIPSES, LINES, BULLET_LINES, ELLIPSIS_LINES, SENTENCES, C4_PHRASES = range(6, 13)
"""Gopher's quality rules and C4 cut lines at every line break of Unicode."""
LINE_FEEDS, FED_LINES, REPEATED_LINES, REPEATED_LINE_CHARS = range(13, 17)
NONBLANK_LINES, PUNCTUATED_LINES, SHORT_LINES, REPEATED_NONBLANK_CHARS = range(17, 21)
"""The rules on repetition and FineWeb's cut lines at line feeds only."""
PARAGRAPHS, REPEATED_PARAGRAPHS, REPEATED_PARAGRAPH_CHARS, CHARS = range(21, 25)
GRAM_CHARS = 23
"""The characters in the top or repeated n-grams are in column `GRAM_CHARS + n`."""
LONGEST_TOP_GRAM, LONGEST_GRAM = 4, 10
COLUMNS = GRAM_CHARS + LONGEST_GRAM + 1

LOREM_IPSUM, CURLY_BRACKET, JAVASCRIPT, POLICY = 1, 2, 4, 8
"""The bits of `C4_PHRASES`."""
HAS_COPY = 16
"""In the list of lines, this stands for the phrases of a line that has citations."""
