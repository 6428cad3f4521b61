"""Pieces of text at which tokenizers are easy to get wrong."""

TOKENS = [
    *["<|endoftext|>", "<|padding|>", "<|im_end|>", "<|eot_id|>", "[SEP]", "[MASK]", "[INST]"],
    *["<s>", "</s>", "<mask>", "<unk>", "[UNK]", "[END]", "|||IP_ADDRESS|||", "<0x41>", "##", "<"],
]
SPACES = [
    *[" ", " ", " ", "  ", " " * 25, "\n", "\n\n", "\r\n", "\r", "\t", "\v", "\f", "\x00", "\x1c"],
    *["\x7f", "\x85", "\xa0", "\xad", "\u1680", "\u2003", "\u2028", "\u3000", "\ufeff", "▁", "▁▁"],
]
WORDS = [
    *["'s", "'LL", "'lL", "'rE", "'ve", "'ſ", "'", "hello", "Hello", "HTTP", "e", "E", "l", "s"],
    *["123456", "7", "1e+5", ".5", "²", "٣", "Ⅷ", "İ", "ǅ", "ʰ", "Σ", "ß", "ﬁ", "привет", "Мир"],
    *["中文", "か", "カ・", "。", "한", "नमस्ते", "สำ", "\ufdfa", "㌖", "\ufffd", "x" * 101],
]
SIGNS = [*'"\\/.,-_(!=$', '\\"', "//", "->", "<<=", "...", "``", "''", "’", "€", "©", "¨"]
COMBINING = [
    *["e\u0301", "\u0301", "\u0323", "\u0338", "\u212b", "\u1112", "\u1161", "\u11a8", "ㅏ", "ｶ"],
    *["\uff9e", "\u200d", "\u200b", "\ufe0f", "\u0600", "\u0d4e", "\u094d", "\u302e", "\U0001d165"],
    *["👩", "🏽", "🇩", "\u088f", "\U00010940", "\U00020000", "\U0010ffff"],
]
AWKWARD = [*TOKENS, *SPACES, *WORDS, *SIGNS, *COMBINING]


def code_points():
    """List every code point of the planes that have characters, and a sample of the others."""
    whole = [*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000)]
    return list(map(chr, sorted({*whole, *range(0x40000, 0x110000, 97), 0x10FFFF})))
