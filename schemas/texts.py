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


def words(text: str) -> list[str]:
    """Its words as CLIP's tokenizer cleans them. Each is at least one token."""
    if _needs_mending(text):
        import ftfy

        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    return text.lower().split()


def text_key(text: str) -> str:
    """Equal for texts that differ only in case, spacing or typography, or after their 75th word."""
    return "".join(words(text)[:KEPT_TOKENS])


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
