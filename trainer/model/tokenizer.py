"""CLIP's tokenizer, with a cache."""

from functools import cache, lru_cache

from open_clip.tokenizer import SimpleTokenizer

from schemas.texts import KEPT_TOKENS


@cache
def _tokenizer() -> SimpleTokenizer:
    return SimpleTokenizer()


@lru_cache(maxsize=1 << 18)
def tokenize(text: str) -> tuple[int, ...]:
    """With its start and end marks, and at full length."""
    tokenizer = _tokenizer()
    marks = tokenizer.sot_token_id, tokenizer.eot_token_id
    words = (token for token in tokenizer.encode(text) if token not in marks)  # text stays text
    return marks[0], *words, marks[1]


def seen_tokens(text: str) -> tuple[int, ...]:
    """What CLIP sees of a text. Texts that are equal in this cannot be told apart."""
    return tokenize(text)[1:-1][:KEPT_TOKENS]
