"""Makes hard negatives: captions with one change that makes them false of their image."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from random import Random

from pipeline.captions import grammar
from pipeline.captions.grammar import FUNCTION_WORDS
from pipeline.captions.lexicon import Lexicon, Reading
from pipeline.captions.parsing import (
    Chunk,
    NounPhrase,
    Sentence,
    is_adjective,
    is_plural,
    other,
    shape,
)
from pipeline.captions.vocabulary import (
    COLOURS,
    MULTICOLOURED,
    VAGUE_NAMES,
    concepts,
    similar_attributes,
)
from pipeline.captions.wordnet import Pos

TRIES = 24  # draws of a word that fits its neighbours, until one is also false of the image
GENDERED_WORDS = {"he", "she", "him", "his", "her", "himself", "herself"}
SYMMETRIC_LINKS = {"and", "with", "near", "next to", "beside", "by", ",", "of"}


class NegativeMaker:
    """Makes the hard negatives of one image's captions. Each kind is a method that yields them.

    A new word must have followed the word before it in some caption, and preceded the one after
    it. It must not be one that any of the image's captions uses or implies.
    """

    def __init__(self, sentences: Sequence[Sentence], lexicon: Lexicon, random: Random) -> None:
        self._lexicon = lexicon
        self._random = random
        self._used = {word for sentence in sentences for chunk in sentence for word in chunk.words}
        self._looks = {look for word in self._used for look in similar_attributes(word)}
        self._nouns = [chunk for s in sentences for chunk in s if isinstance(chunk, NounPhrase)]
        # These could be said of anything, as "red" is in "the ball is red" and "a man in red".
        self._unattached = self._used - {word for p in self._nouns for word in p.words[:-1]}
        self._concepts = {
            concept
            for phrase in self._nouns
            if not phrase.head.is_living
            for concept in concepts(phrase.nouns[-1])
        }
        self._said: dict[Pos, list[Reading]] = {
            pos: [reading for word in self._used if (reading := lexicon.reading(word, pos))]
            for pos in ("verb", "adj")
        }
        self._has_people = any(phrase.head.category == "person" for phrase in self._nouns)
        self._said["noun"] = [phrase.head for phrase in self._nouns]

    @property
    def kinds(self) -> list[Callable[[Sentence], Iterator[Sentence]]]:
        return [
            *(self.replace_object, self.replace_attribute, self.replace_relation),
            *(self.swap_object, self.swap_attribute, self.add_object, self.add_attribute),
        ]

    def replace_object(self, sentence: Sentence) -> Iterator[Sentence]:
        for n, phrase in _visible_phrases(sentence):
            words = _words_around(sentence, n)
            before = (words[0], *phrase.determiners, *phrase.adjectives)[-1]
            has_pronoun = any(w in GENDERED_WORDS for chunk in sentence for w in chunk.words)
            antonyms = () if phrase.is_plural or has_pronoun else phrase.head.antonyms
            opposites = self._absent(antonyms, "noun")
            if noun := self.absent_noun(before, words[1], phrase.is_plural, like=phrase):
                opposites.append(noun)
            for noun in opposites:
                head = self._lexicon.readings[noun]["noun"]
                yield _changed(sentence, {n: phrase._replace(nouns=(noun,), head=head)})

    def replace_attribute(self, sentence: Sentence) -> Iterator[Sentence]:
        for n, phrase in _noun_phrases(sentence):
            for position, word in enumerate(phrase.adjectives):
                following = (*phrase.adjectives, *phrase.nouns)[position + 1]
                reading = self._lexicon.reading(word, "adj")
                others = COLOURS if word in COLOURS else reading.antonyms if reading else ()
                others = [x for x in others if self._lexicon.follows(x, following)]
                if word in COLOURS and self._used & MULTICOLOURED:
                    continue
                if others := [x for x in others if not self._is_said_of(x, phrase)]:
                    adjectives = list(phrase.adjectives)
                    adjectives[position] = self._random.choice(others)
                    yield _changed(sentence, {n: phrase._replace(adjectives=tuple(adjectives))})
            if phrase.determiners and phrase.determiners[-1] in grammar.NUMBERS[1:6]:
                for number in self._some([x for x in grammar.NUMBERS[1:6] if x not in self._used]):
                    determiners = (*phrase.determiners[:-1], number)
                    yield _changed(sentence, {n: phrase._replace(determiners=determiners)})

    def replace_relation(self, sentence: Sentence) -> Iterator[Sentence]:
        for n, chunk in enumerate(sentence):
            if isinstance(chunk, NounPhrase):
                continue
            before, after = _words_around(sentence, n)
            target = sentence[n + 1] if n + 1 < len(sentence) else None
            if chunk.verb:
                objects = [p.nouns[-1] for m, p in _noun_phrases(sentence) if n < m <= n + 2]
                if verb := self._absent_verb(chunk, before, after, objects):
                    reading = self._lexicon.reading(verb, "verb")
                    yield _changed(sentence, {n: Chunk("verb", verb, reading)})
            elif isinstance(target, NounPhrase) and target.head.category in ("thing", "place"):
                contraries = grammar.CONTRARY_PREPOSITIONS.get(chunk.text, ())
                contraries += ("without",) if chunk.text == "with" else ()
                for text in self._some([x for x in contraries if x.split()[0] not in self._used]):
                    yield _changed(sentence, {n: Chunk("preposition", text)})

    def swap_object(self, sentence: Sentence) -> Iterator[Sentence]:
        """Only nouns of a like kind change places, so that the result is not absurd."""
        for (m, first), (n, second) in combinations(_visible_phrases(sentence), 2):
            groups = {_group(first.head), _group(second.head)}
            if (
                (len(groups) == 1 or groups == {"thing", "place"})
                and bool(first.determiners) == bool(second.determiners)
                and first.is_plural == second.is_plural
                and not first.head.may_describe_the_same(second.head)
            ):
                between = {" ".join(chunk.words) for chunk in sentence[m + 1 : n]}
                # "In a puddle in the grass" is as true with its two places swapped.
                if not between <= {*SYMMETRIC_LINKS, _words_around(sentence, m)[0]}:
                    yield _changed(sentence, {m: second, n: first})
                if first.adjectives != second.adjectives:
                    one = first._replace(nouns=second.nouns, head=second.head)
                    two = second._replace(nouns=first.nouns, head=first.head)
                    if self._is_fluent(one) and self._is_fluent(two):
                        yield _changed(sentence, {m: one, n: two})

    def swap_attribute(self, sentence: Sentence) -> Iterator[Sentence]:
        for (m, first), (n, second) in combinations(_noun_phrases(sentence), 2):
            one = first._replace(adjectives=second.adjectives)
            two = second._replace(adjectives=first.adjectives)
            bare = [p.head.category for p in (first, second) if not p.adjectives]
            if bare and bare[0] not in ("animal", "clothing"):
                continue  # a caption need not say that the snow is white, for it to be so
            is_false = any(
                word not in ("and", ",") and not self._is_said_of(word, phrase)
                for phrase in (one, two)
                for word in phrase.adjectives
            )
            if is_false and self._is_fluent(one) and self._is_fluent(two):
                yield _changed(sentence, {m: one, n: two})

    def add_object(self, sentence: Sentence) -> Iterator[Sentence]:
        letters = shape(sentence)
        for n, phrase in _visible_phrases(sentence):
            is_last = letters[n + 1 :] in ("", ".")
            # A second subject would change the form of a verb such as "runs".
            may_join = letters[n + 1 : n + 2] not in "FA" and (
                "V" not in letters[n:] and "B" not in letters[n:]
            )
            may_join = may_join and phrase.head.category != "place"
            if may_join and (noun := self.absent_noun("a", "", plural=False, like=phrase)):
                added = other(f"and a {noun}")
                yield [*sentence[: n + 1], added, *sentence[n + 1 :]]
            if is_last and (noun := self.absent_noun("a", ".", plural=False)):
                link = self._random.choice(["with", "next to", "near", "beside"])
                yield [*sentence[: n + 1], other(f"{link} a {noun}"), *sentence[n + 1 :]]

    def add_attribute(self, sentence: Sentence) -> Iterator[Sentence]:
        for n, phrase in _visible_phrases(sentence):
            if len(phrase.adjectives) < 2:
                draws = self._draws("a", phrase.nouns[0])
                adjectives = [word for word in draws if is_adjective(word, self._lexicon)]
                if set(phrase.adjectives) & set(COLOURS) or self._used & MULTICOLOURED:
                    adjectives = [word for word in adjectives if word not in COLOURS]
                for word in self._absent(adjectives, "adj", like=phrase.nouns[-1])[:1]:
                    changed = phrase._replace(adjectives=(word, *phrase.adjectives))
                    yield _changed(sentence, {n: changed})

    def absent_noun(
        self, before: str, after: str, plural: bool, like: NounPhrase | None = None
    ) -> str | None:
        """Returns a noun that fits between two words and that the image lacks, if it finds one.

        `like` is the phrase whose category it must have. An `after` of "" fits any noun.
        """
        article = "a" if before == "a" or like is None else "".join(like.determiners[:1])
        for word in self._draws(before, after):
            noun = self._lexicon.reading(word, "noun")
            if (
                noun
                and noun.category
                and (like is None or _group(noun) == _group(like.head))
                and not (noun.category == "person" and self._has_people)  # a boy may be a player
                and (
                    plural or article == "the" or bool(article) == self._lexicon.is_countable(word)
                )
                and is_plural(word, noun) == plural
                and word not in FUNCTION_WORDS
                and word not in VAGUE_NAMES
                and not is_adjective(word, self._lexicon)
                and not (word.endswith("ing") and self._lexicon.reading(word, "verb"))
                and self._concepts.isdisjoint(concepts(word))
                and self._absent([word], "noun", like.nouns[-1] if like else "")
            ):
                return word
        return None

    def _absent_verb(self, chunk: Chunk, before: str, after: str, objects: list[str]) -> str | None:
        """Returns a verb in the same form that fits its neighbours, and that no caption implies."""
        soon_after = self._lexicon.soon_after
        draws = (w for w in self._draws(before, after) if soon_after.get(w, set()) >= {*objects})
        for word in self._absent(draws, "verb", like=chunk.text):
            verb = Chunk("verb", word, self._lexicon.reading(word, "verb"))
            if verb.verb and word not in FUNCTION_WORDS and shape([verb]) == shape([chunk]):
                noun = self._lexicon.reading(word, "noun")
                is_mostly_a_verb = noun is None or verb.verb.uses > noun.uses
                if is_mostly_a_verb and word.endswith("s") == chunk.text.endswith("s"):
                    return word
        return None

    def _absent(self, words: Iterable[str], pos: Pos, like: str = "") -> list[str]:
        """Returns the words that no caption says or implies, and that seldom come with `like`."""
        companions = self._lexicon.companions.get(like, ())
        return [
            word
            for word in words
            if word not in self._looks
            and word not in companions
            and (reading := self._lexicon.reading(word, pos))
            and not any(map(reading.may_describe_the_same, self._said[pos]))
        ]

    def _is_said_of(self, adjective: str, phrase: NounPhrase) -> bool:
        """Returns whether any caption gives such an adjective to what may be the same thing."""
        reading = self._lexicon.reading(adjective, "adj")
        alike = {*similar_attributes(adjective), *(reading.synonyms if reading else ())}
        return not alike.isdisjoint(self._unattached) or any(
            not alike.isdisjoint(said.words)
            for said in self._nouns
            if not concepts(said.nouns[-1]).isdisjoint(concepts(phrase.nouns[-1]))
            or said.head.may_describe_the_same(phrase.head)
        )

    def _is_fluent(self, phrase: NounPhrase) -> bool:
        if not phrase.adjectives:
            return True
        last = phrase.adjectives[-1]
        is_coloured = last in COLOURS and phrase.head.category in ("thing", "clothing")
        return is_coloured or self._lexicon.follows(last, phrase.nouns[0])

    def _draws(self, before: str, after: str) -> list[str]:
        words, cumulative_weights = self._lexicon.fitting(before, after)
        return self._random.choices(words, cum_weights=cumulative_weights, k=TRIES) if words else []

    def _some(self, options: Sequence[str]) -> list[str]:
        """Returns one of the options in a list, which is empty if there are none."""
        return self._random.sample(options, min(1, len(options)))


def _group(noun: Reading) -> str:
    """Nouns of one group can take each other's place in a sentence."""
    return "living" if noun.is_living else noun.category


def _noun_phrases(sentence: Sentence) -> list[tuple[int, NounPhrase]]:
    return [(n, chunk) for n, chunk in enumerate(sentence) if isinstance(chunk, NounPhrase)]


def _visible_phrases(sentence: Sentence) -> list[tuple[int, NounPhrase]]:
    """Returns the phrases that name what a photo can show, and not "the top" of something."""
    letters = shape(sentence)
    return [
        (n, phrase)
        for n, phrase in _noun_phrases(sentence)
        if phrase.head.category and letters[n + 1 : n + 2] != "F"
    ]


def _words_around(sentence: Sentence, n: int) -> tuple[str, str]:
    """Returns the word before chunk n and the word after it. A sentence ends with a full stop."""
    before = sentence[n - 1].words[-1] if n else ""
    return before, sentence[n + 1].words[0] if n + 1 < len(sentence) else "."


def _changed(sentence: Sentence, chunks: dict[int, NounPhrase | Chunk]) -> Sentence:
    return [chunks.get(n, chunk) for n, chunk in enumerate(sentence)]
