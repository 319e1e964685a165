"""CLIP's tokenizer, with a cache."""

from functools import cache, lru_cache

from open_clip.tokenizer import SimpleTokenizer

from schemas.texts import MAX_TEXT_TOKENS

_get_tokenizer = cache(SimpleTokenizer)  # built on first use, since it reads its vocabulary


@lru_cache(maxsize=1 << 18)
def tokenize(text: str) -> tuple[int, ...]:
    """Returns the text's token ids between a start and an end token, with no truncation."""
    tokenizer = _get_tokenizer()
    start, end = tokenizer.sot_token_id, tokenizer.eot_token_id
    # A text that spells out a special token, such as <end_of_text>, must not act as that token.
    return start, *(token for token in tokenizer.encode(text) if token not in (start, end)), end


def visible_tokens(text: str) -> tuple[int, ...]:
    """Returns the tokens that CLIP sees of a text, after truncation and without the special ones.

    The model cannot tell apart two texts for which these are equal.
    """
    return tokenize(text)[1:-1][:MAX_TEXT_TOKENS]
