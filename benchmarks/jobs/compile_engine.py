"""`compile_engine CORPUS OUT TOKENIZER EOS`: a build of any size that compiles the engine."""

import sys

import tokenloom as tl
from tokenloom.tokenization.engines import native


def main(corpus: str, out: str, tokenizer: str, eos: str) -> None:
    native._COMPILING = 0
    tl.build(corpus, out, tokenizer=tokenizer, eos=eos, quiet=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
