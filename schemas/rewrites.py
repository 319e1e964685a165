"""The hard negatives and hard positives of one image's captions, as a pair's record stores them."""

from msgspec import Struct, json

from schemas.records import Record

MEMBER = "rewrites.json"  # what follows the key in the member's name


class Caption(Struct, frozen=True):
    """A caption, with texts that say the same and texts that are nearly the same but false."""

    text: str
    hard_positives: tuple[str, ...] = ()
    hard_negatives: dict[str, tuple[str, ...]] = {}  # by kind, such as "swap_object"


class Negation(Struct, frozen=True):
    """A true text and a false one, of which at least one says that something is absent."""

    true: str
    false: str


class Rewrites(Struct, frozen=True):
    captions: tuple[Caption, ...]
    negations: tuple[Negation, ...] = ()
    # Prompts about things of every kind. They have nothing to do with the image: training holds
    # their embeddings still, so that CLIP keeps the words that the captions never use.
    anchors: tuple[str, ...] = ()


def with_rewrites(record: Record, rewrites: Rewrites) -> Record:
    return record._replace(members={**record.members, MEMBER: json.encode(rewrites)})


def rewrites_of(pair: Record) -> Rewrites:
    """Returns a pair's rewrites. One that was built without any has only its captions."""
    if MEMBER in pair.members:
        return json.decode(pair.members[MEMBER], type=Rewrites)
    return Rewrites(tuple(map(Caption, pair.value.entities[-1].texts)))
