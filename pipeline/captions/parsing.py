"""Cuts a caption into chunks, and writes chunks as a caption again.

    a black dog | is | running | through | the tall grass | .
    noun phrase   auxiliary verb preposition  noun phrase   other

Captions are short and alike, so a few rules over WordNet's parts of speech get most of them right.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pipeline.captions import grammar
from pipeline.captions.lexicon import Lexicon, Reading, split_words


class NounPhrase(NamedTuple):
    """Such as "the two | big black and white | sheep dogs"."""

    determiners: tuple[str, ...]
    adjectives: tuple[str, ...]  # with any "and" or comma between them
    nouns: tuple[str, ...]
    head: Reading  # of the last noun

    @property
    def words(self) -> tuple[str, ...]:
        return self.determiners + self.adjectives + self.nouns

    @property
    def is_plural(self) -> bool:
        return is_plural(self.nouns[-1], self.head)


class Chunk(NamedTuple):
    """Any chunk but a noun phrase."""

    kind: Literal["verb", "auxiliary", "preposition", "other"]
    text: str
    verb: Reading | None = None

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(self.text.split())


Sentence = list[NounPhrase | Chunk]


def is_plural(noun: str, reading: Reading) -> bool:
    return noun != reading.lemma or noun == "people" or bool(re.search("[^siu]s$", noun))


def other(text: str) -> Chunk:
    return Chunk("other", text)


def shape(sentence: Sentence) -> str:
    """Returns a letter for each chunk, so that a rule can find its place with a pattern.

    N is a noun phrase, P a preposition but "of", which is F, and B "is" or "are". G is a verb that
    ends in "ing", D a past participle and V any other. A is "and", and a full stop is itself.
    Anything else is an x.
    """

    def letter(chunk: NounPhrase | Chunk) -> str:
        if isinstance(chunk, NounPhrase):
            return "N"
        if chunk.verb:
            is_past = chunk.text == chunk.verb.participle != chunk.verb.lemma
            return "G" if chunk.text.endswith("ing") else "D" if is_past else "V"
        letters = {"of": "F", "is": "B", "are": "B", "and": "A", ".": "."}
        return letters.get(chunk.text, "P" if chunk.kind == "preposition" else "x")

    return "".join(map(letter, sentence))


def render(sentence: Sentence) -> str:
    text = " ".join(word for chunk in sentence for word in chunk.words)
    text = re.sub(r"\ban? (\w+)", lambda match: grammar.indefinite(match[1]), text)
    return re.sub(r" ([.,;:!?]|'s\b)", r"\1", text).capitalize()


def parse(caption: str, lexicon: Lexicon) -> Sentence:
    words = split_words(caption)
    sentence: Sentence = []
    while words:
        chunk = _next_chunk(words, sentence, lexicon)
        sentence.append(chunk)
        words = words[len(chunk.words) :]
    return sentence


def _next_chunk(words: list[str], before: Sentence, lexicon: Lexicon) -> NounPhrase | Chunk:
    for length in (3, 2, 1):
        if (text := " ".join(words[:length])) in grammar.PREPOSITIONS:
            return Chunk("preposition", text)
    word = words[0]
    if word in grammar.AUXILIARIES:
        return Chunk("auxiliary", word)
    verb = None if word in grammar.FUNCTION_WORDS else lexicon.reading(word, "verb")
    if verb and before and _expects_verb(before[-1], word, verb, lexicon):
        return Chunk("verb", word, verb)
    return _noun_phrase(words, before, lexicon) or other(word)


def _expects_verb(last: NounPhrase | Chunk, word: str, verb: Reading, lexicon: Lexicon) -> bool:
    """Returns whether a word that can be a verb is one, going by the chunk before it."""
    if isinstance(last, NounPhrase) or last.text in ("while", "who", "he", "she", "they"):
        return True
    if last.kind == "auxiliary":
        return word.endswith("ing") or word == verb.participle
    if last.kind == "verb" or (last.kind == "preposition" and last.text != "to"):
        return last.kind == "verb" and word.endswith("ing")
    rivals = [lexicon.reading(word, "noun"), lexicon.reading(word, "adj")]
    return verb.uses > max((rival.uses for rival in rivals if rival), default=0)


def _noun_phrase(words: Sequence[str], before: Sentence, lexicon: Lexicon) -> NounPhrase | None:
    """Returns the noun phrase that the words start with, if they do."""
    has_verb = any(letter in "BV" for letter in shape(before))
    start = 0
    while start < len(words) and words[start] in (*grammar.DETERMINERS, *grammar.NUMBERS):
        start += 1
    end = start
    while end < len(words):
        word = words[end]
        following = words[end + 1] if end + 1 < len(words) else ""
        if word in ("and", ",") and end > start:
            sides = words[end - 1], following
            if not all(side in ("and", ",") or is_adjective(side, lexicon) for side in sides):
                break
        elif (
            word in grammar.FUNCTION_WORDS
            or not word[0].isalnum()
            or (end > start and _ends_phrase(words[:end], word, has_verb, lexicon))
        ):
            break
        end += 1
    head = lexicon.reading(words[end - 1], "noun") if end > start else None
    if head is None:
        return None
    adjectives = [n for n in range(start, end - 1) if is_adjective(words[n], lexicon)]
    first_noun = max(adjectives, default=start - 1) + 1
    if words[first_noun] in ("and", ","):  # as in "dressed in black and white"
        return None
    parts = words[:start], words[start:first_noun], words[first_noun:end]
    return NounPhrase(tuple(parts[0]), tuple(parts[1]), tuple(parts[2]), head)


def is_adjective(word: str, lexicon: Lexicon) -> bool:
    """A hyphenated word that WordNet lacks, such as "red-haired", counts as one."""
    adjective, noun = lexicon.reading(word, "adj"), lexicon.reading(word, "noun")
    if adjective is None:
        return "-" in word and noun is None
    is_noun = noun and noun.category and noun.uses > 2 * adjective.uses + 3
    return word not in grammar.FUNCTION_WORDS and not is_noun


def _ends_phrase(phrase: Sequence[str], word: str, has_verb: bool, lexicon: Lexicon) -> bool:
    """Returns whether `word` is a verb or an adverb, and so no further part of the noun phrase."""
    last = phrase[-1]
    last_noun = lexicon.reading(last, "noun")
    if last_noun is None or last in ("and", ","):
        return False
    verb, noun = lexicon.reading(word, "verb"), lexicon.reading(word, "noun")
    if is_adjective(last, lexicon):  # which may yet be a noun: "a man in black sitting"
        is_thing = noun and noun.category and noun.uses
        return bool(verb and word.endswith("ing") and not is_thing and len(phrase) == 1)
    if is_plural(last, last_noun) or noun is None:
        return True
    if verb is None:
        return False
    if word == verb.lemma:  # as in "a man and a dog run"
        return last_noun.is_living and not has_verb and verb.uses > 2 * noun.uses
    if not word.endswith("s"):
        return True
    # "a dog runs" has a verb, but "two tennis balls" and "plays with tennis balls" have none.
    if phrase[0] in ("a", "an", "one", "another"):
        return True
    return not has_verb and (last_noun.is_living or verb.uses > 2 * noun.uses)
