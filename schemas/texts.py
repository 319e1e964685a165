"""When two texts are the same to the model, and how many it cuts short.

The build has no tokenizer, since shards fit any backbone. It relies on what CLIP's does first:
it mends typography and HTML entities, ignores letter case, and never joins two words.
"""

import html
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

KEPT_TOKENS = 75  # of a text, between CLIP's start and end marks
NEEDS_MENDING = r"[^ -%'-~]"  # anything but printable ASCII, and the & of an HTML entity
_needs_mending = re.compile(NEEDS_MENDING).search
_WORD = re.compile(r"'(?:s|t|re|ve|m|ll|d)|[^\W\d_]+|\d|(?:[^\s\w]|_)+")
_TOKEN_AT_WORST = re.compile(rb"[a-z]{2}|.")


def _cleaned(text: str) -> str:
    if _needs_mending(text):
        import ftfy

        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    return text.lower()


def words(text: str) -> list[str]:
    """As CLIP's tokenizer first splits it, into words, digits and marks: a token or more each."""
    return _WORD.findall(_cleaned(text))


def text_key(text: str) -> str:
    """Equal for texts that differ only in case, spacing or typography, or after 75 `words`."""
    text = _cleaned(text)
    return "".join(_WORD.findall(text)[:KEPT_TOKENS] if len(text) > KEPT_TOKENS else text.split())


def split_key(text: str) -> str:
    """The start of `text_key` that the model sees even if its words are rare, and so many tokens.

    It allows a token for every two letters, and one for every other byte.
    """
    tokens = _TOKEN_AT_WORST.findall(text_key(text).encode())
    return b"".join(tokens[:KEPT_TOKENS]).decode(errors="ignore")


def may_be_cut(text: str) -> bool:
    """A token is at least one byte."""
    return len(text.encode()) > KEPT_TOKENS


def count_cut(
    texts: Iterable[str], tokenize: Callable[[str], Sequence[Hashable]], limit: int = KEPT_TOKENS
) -> tuple[int, int]:
    """How many distinct texts have over `limit` tokens, and how many then equal another."""
    distinct = {tuple(tokens) for tokens in map(tokenize, texts) if len(tokens) >= limit}
    starts = Counter(tokens[:limit] for tokens in distinct)
    cut = [tokens for tokens in distinct if len(tokens) > limit]
    return len(cut), sum(starts[tokens[:limit]] > 1 for tokens in cut)
