"""What WordNet and a source's own captions say about each word that those captions use.

WordNet gives the parts of speech, the synonyms and the contraries. The captions show which words
follow each other, which keeps a changed caption fluent, and which tend to be true of the same
image, such as "grass" and "field", which keeps it false.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise

from msgspec import Struct

from pipeline.captions import grammar
from pipeline.captions.wordnet import ANTONYM, ENDINGS, SIMILAR, Pos, Synset, WordNet

MAX_IMAGES_COUNTED = 20_000  # more would hardly change the counts of common words
COMPANION_SHARE = 0.1  # a word is another's companion if it is in this share of the other's images
COMMON_SENSES = 3  # of a word, among which its meaning in a caption is looked for
# WordNet's topics, as lexnames(5) numbers them.
ANIMAL, ARTIFACT, BODY, FOOD, LOCATION, NATURE, PERSON, PLANT, MATTER = (
    5,
    6,
    8,
    13,
    15,
    17,
    18,
    20,
    27,
)
VISIBLE_TOPICS = {ANIMAL, ARTIFACT, BODY, FOOD, LOCATION, NATURE, PERSON, PLANT, MATTER}


class Reading(Struct, frozen=True, gc=False):
    """A word as one part of speech."""

    lemma: str
    uses: int  # in WordNet's tagged corpus
    meaning: str = ""  # the offset of its likeliest synset
    kinds_of: frozenset[str] = frozenset()  # the offsets of that synset and of all above it
    synonyms: tuple[str, ...] = ()
    antonyms: tuple[str, ...] = ()
    category: str = ""  # of a noun that can be seen: person, animal, clothing, thing or place
    participle: str = ""  # of a verb, such as "ridden"

    @property
    def is_living(self) -> bool:
        return self.category in ("person", "animal")

    def may_describe_the_same(self, other: "Reading") -> bool:
        """Returns whether one is a kind of the other, as "puppy" is of "dog"."""
        return self.meaning in other.kinds_of or other.meaning in self.kinds_of


class Lexicon(Struct, frozen=True):
    readings: dict[str, dict[Pos, Reading]]  # by word, as the captions spell it
    followers: dict[str, dict[str, int]]  # how often each word is followed by each other
    companions: dict[str, frozenset[str]]  # the words that are often said of the same image
    soon_after: dict[str, set[str]]  # for each verb, the words up to four places after it
    all_nouns: list[str]  # WordNet's animals, plants, foods and things, whether in use or not
    _fitting: dict[tuple[str, str], tuple[list[str], list[float]]] = {}  # a cache of `fitting`

    def reading(self, word: str, pos: Pos) -> Reading | None:
        return self.readings.get(word, {}).get(pos)

    def follows(self, first: str, second: str) -> bool:
        return second in self.followers.get(first, ())

    def is_countable(self, noun: str) -> bool:
        """Returns whether captions often say "a ball", as they do not say "a dirt"."""
        with_article = self.followers.get("a", {}).get(noun, 0)
        return with_article >= max(2, sum(self.followers.get(noun, {}).values()) / 10)

    def fitting(self, before: str, after: str) -> tuple[list[str], list[float]]:
        """Returns the words that fit between two others, with cumulative weights to draw them by.

        An `after` of "" fits any word. The weights favour common words, but less than captions do.
        """
        before, after = ("a" if word == "an" else word for word in (before, after))
        if (before, after) not in self._fitting:
            counts = {
                word: min(count, self.followers[word].get(after, 0)) if after else count
                for word, count in self.followers.get(before, {}).items()
            }
            words = [word for word, count in counts.items() if count and word.isalpha()]
            weights = accumulate(counts[word] ** 0.5 for word in words)
            self._fitting[before, after] = words, list(weights)
        return self._fitting[before, after]


def split_words(text: str) -> list[str]:
    """Returns the words and the punctuation of a text, in lower case."""
    return re.findall(r"'s\b|\w+(?:-\w+)*(?:'(?!s\b)\w+)?|\S", text.lower())


def build_lexicon(wordnet: WordNet, captions_by_image: Sequence[Sequence[str]]) -> Lexicon:
    followers: dict[str, Counter[str]] = defaultdict(Counter)
    together: dict[str, Counter[str]] = defaultdict(Counter)
    counted = [
        [split_words(re.sub(r"\b[Aa]n\b", "a", caption)) for caption in captions]
        for captions in captions_by_image[:MAX_IMAGES_COUNTED]
    ]
    for sentences in counted:
        for words in sentences:
            for first, second in pairwise(["", *words, ""]):
                followers[first][second] += 1
        in_image = {word for words in sentences for word in words}
        for word in in_image:
            together[word].update(in_image)
    companions = {
        word: frozenset(other for other, n in counts.items() if n >= COMPANION_SHARE * counts[word])
        for word, counts in together.items()
    }

    in_use = {word for group in captions_by_image for text in group for word in split_words(text)}
    dictionary = _Dictionary(wordnet, followers)
    readings = {word: dictionary.readings(word) for word in in_use}
    soon_after = defaultdict(set)
    for words in chain(*counted):
        for position, word in enumerate(words, 1):
            if "verb" in readings.get(word, ()):
                soon_after[word].update(words[position : position + 4])
    all_nouns = {
        synset.words[0].replace("_", " ")
        for synset in wordnet.all_synsets("noun")
        if synset.topic in (ANIMAL, ARTIFACT, FOOD, PLANT) and synset.words[0].islower()
    }
    return Lexicon(readings, dict(followers), companions, dict(soon_after), sorted(all_nouns))


class _Dictionary:
    """Looks words up in WordNet, and keeps what suits captions like these."""

    def __init__(self, wordnet: WordNet, followers: Mapping[str, Counter[str]]) -> None:
        self._wordnet = wordnet
        self._followers = followers
        self._participles = _irregular_participles(wordnet)

    def readings(self, word: str) -> dict[Pos, Reading]:
        lemmas = {pos: self._wordnet.lemma(word, pos) for pos in ENDINGS}
        return {pos: self._reading(lemma, pos) for pos, lemma in lemmas.items() if lemma}

    def _reading(self, lemma: str, pos: Pos) -> Reading:
        wordnet = self._wordnet
        senses = wordnet.senses(lemma, pos)
        visible = (s for s in senses[:COMMON_SENSES] if pos == "noun" and _is_visible(s))
        sense = head = next(visible, senses[0])
        # An adjective such as "huge" has its antonyms through the one that it is similar to.
        if pos == "adj" and not wordnet.follow(sense, ANTONYM):
            head = next(iter(wordnet.follow(sense, SIMILAR)), sense)
        antonyms = (word for s in wordnet.follow(head, ANTONYM) for word in self._words_of(s))
        synonyms = self._words_of(sense) if sense == senses[0] else []
        participle = self._participles.get(lemma, grammar.with_ending(lemma, "ed"))
        return Reading(
            lemma,
            wordnet.uses[lemma][pos],
            meaning=head.offset,
            kinds_of=frozenset(synset.offset for synset in wordnet.ancestors(head)),
            synonyms=tuple(word for word in synonyms if word != lemma),
            antonyms=tuple(dict.fromkeys(antonyms)),
            category=self._category(lemma, sense) if pos == "noun" else "",
            participle=participle if pos == "verb" else "",
        )

    def _words_of(self, synset: Synset) -> list[str]:
        """Returns the synset's words that mostly mean it, and that some caption uses so."""
        after_article = self._followers.get("a", ())
        return [
            word
            for word in synset.words
            if word.isalpha()
            and (
                grammar.with_ending(word, "ing") in self._followers
                if synset.pos == "verb"
                else word in after_article
            )
            and self._wordnet.senses(word, synset.pos)[:1] == [synset]
        ]

    def _category(self, lemma: str, noun: Synset) -> str:
        """Returns a name for the nouns that can take each other's place in a caption, or ""."""
        followers = self._followers.get(lemma, Counter())
        if followers["of"] > followers.total() / 3:  # such as "group" and "top"
            return ""
        above = {synset.words[0] for synset in self._wordnet.ancestors(noun)}
        if lemma == "people" or "person" in above:
            return "person"
        if noun.topic not in VISIBLE_TOPICS or noun.topic == BODY or not _is_visible(noun):
            return ""
        if noun.topic == ANIMAL:
            return "animal"
        if above & {"clothing", "footwear"}:
            return "clothing"
        is_place = noun.topic not in (ARTIFACT, FOOD) or above & {"structure", "way", "facility"}
        return "place" if is_place else "thing"


def _is_visible(noun: Synset) -> bool:
    """Returns whether a photo can show it. Topic 3 has the most general nouns, such as "person"."""
    return noun.topic in (3, *VISIBLE_TOPICS) and noun.words[0].islower()


def _irregular_participles(wordnet: WordNet) -> dict[str, str]:
    """Returns "ridden" for "ride". WordNet lists "rode" too, and does not say which is which."""
    forms = [
        (lemma, form)
        for form, lemma in wordnet.irregular["verb"].items()
        if form != lemma and not form.endswith(("ing", "s"))
    ]
    unchanged = {verb: verb for verb in ("cut", "hit", "put", "set", "let", "read", "hurt")}
    # Of a lemma's forms the last one stays: one that ends as "worn" does, or else one like "sung".
    return dict(sorted(forms, key=lambda pair: (pair[1].endswith("n"), "u" in pair[1]))) | unchanged
