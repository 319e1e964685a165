"""Decides when two texts are the same to the model, and counts those that it truncates.

The build has no tokenizer, since shards fit any backbone. It relies on what CLIP's tokenizer does
first: it repairs typography and HTML entities, ignores letter case, and never joins two words.
"""

import html
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

MAX_TEXT_TOKENS = 75  # CLIP's context of 77 tokens, less the start and end tokens
# Matches what cleaning may change: anything but printable ASCII, and the & of an HTML entity.
NEEDS_CLEANING = r"[^ -%'-~]"
_needs_cleaning = re.compile(NEEDS_CLEANING).search
# CLIP's pre-tokenizer: a contraction, a run of letters, one digit, or a run of punctuation.
_WORD = re.compile(r"'(?:s|t|re|ve|m|ll|d)|[^\W\d_]+|\d|(?:[^\s\w]|_)+")
_WORST_CASE_TOKEN = re.compile(rb"[a-z]{2}|.")


def _clean(text: str) -> str:
    """Returns the text as CLIP's tokenizer cleans it, apart from white space."""
    if _needs_cleaning(text):
        import ftfy

        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    return text.lower()


def words(text: str) -> list[str]:
    """Splits a text as CLIP's tokenizer does before BPE. Each part becomes one token or more."""
    return _WORD.findall(_clean(text))


def text_key(text: str) -> str:
    """Returns a key that ignores case, spacing, typography, and all after the first 75 `words`."""
    text = _clean(text)
    return "".join(
        _WORD.findall(text)[:MAX_TEXT_TOKENS] if len(text) > MAX_TEXT_TOKENS else text.split()
    )


def split_key(text: str) -> str:
    """Returns the start of `text_key` that the model sees even in the worst case.

    A rare word takes many tokens, so this allows one for every two letters, and one for each other
    byte. Graphs are split by this key, so that texts which may look alike share a split.
    """
    tokens = _WORST_CASE_TOKEN.findall(text_key(text).encode())
    return b"".join(tokens[:MAX_TEXT_TOKENS]).decode(errors="ignore")


def may_be_truncated(text: str) -> bool:
    """Returns whether a tokenizer could truncate the text, given that a token is a byte or more."""
    return len(text.encode()) > MAX_TEXT_TOKENS


def count_truncated(
    texts: Iterable[str],
    tokenize: Callable[[str], Sequence[Hashable]],
    limit: int = MAX_TEXT_TOKENS,
) -> tuple[int, int]:
    """Returns how many distinct texts are truncated, and how many of those then equal another.

    A text is truncated if it has over `limit` tokens.
    """
    distinct = {tuple(tokens) for tokens in map(tokenize, texts) if len(tokens) >= limit}
    texts_per_prefix = Counter(tokens[:limit] for tokens in distinct)
    truncated = [tokens[:limit] for tokens in distinct if len(tokens) > limit]
    return len(truncated), sum(texts_per_prefix[prefix] > 1 for prefix in truncated)
