"""Reads the database files of Princeton WordNet 3.0 or 3.1, whose format wndb(5) describes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from schemas.errors import UserError
from schemas.io.folders import Folder

Pos = Literal["noun", "verb", "adj", "adv"]  # a part of speech, as the files' names spell it
POS_BY_LETTER: dict[str, Pos] = {"n": "noun", "v": "verb", "a": "adj", "s": "adj", "r": "adv"}
POS_BY_DIGIT: dict[str, Pos] = {"1": "noun", "2": "verb", "3": "adj", "4": "adv", "5": "adj"}
HYPERNYM, ANTONYM, SIMILAR = "@", "!", "&"  # the symbols of pointers

# The regular endings, each with what it replaces, as in WordNet's own morphy(7).
ENDINGS: dict[Pos, str] = {
    "noun": "s: ses:s xes:x zes:z ches:ch shes:sh men:man ies:y",
    "verb": "s: ies:y es:e es: ed:e ed: ing:e ing:",
    "adj": "er: est: er:e est:e",
    "adv": "",
}


class Synset(NamedTuple):
    """One meaning, with the words that have it."""

    pos: Pos
    offset: str  # its id within its part of speech
    topic: int  # the number of its lexicographer file, such as 5 for animals
    words: tuple[str, ...]
    pointers: tuple[tuple[str, Pos, str], ...]  # each a symbol, and the target's pos and offset


class WordNet:
    def __init__(self, folder: Folder) -> None:
        """`folder` holds data.noun and the other files, at any depth, packed or not."""
        files = [*folder.files, *folder.members_of_tars()]

        def lines(name: str) -> Iterator[str]:
            file = folder.choose(file for file in files if file.basename == name)
            if file is None:
                raise UserError(f"--wordnet {folder.url} holds no {name}, one of WordNet's files.")
            # The lines of the licence start with a space.
            return (line for line in file.read_lines() if line[:1].strip())

        self._lines: dict[Pos, dict[str, str]] = {}  # by offset; few are ever parsed
        self._offsets: dict[Pos, dict[str, list[str]]] = {}  # by lemma, the commonest sense first
        self.irregular: dict[Pos, dict[str, str]] = {}  # from an inflected form to its lemma
        for pos in ENDINGS:
            self._lines[pos] = {line[:8]: line for line in lines(f"data.{pos}")}
            index = map(str.split, lines(f"index.{pos}"))
            self._offsets[pos] = {row[0]: row[-int(row[2]) :] for row in index}
            self.irregular[pos] = {row[0]: row[1] for row in map(str.split, lines(f"{pos}.exc"))}
        # How often each lemma has each part of speech in a tagged corpus.
        self.uses: dict[str, Counter[Pos]] = defaultdict(Counter)
        for key, _sense, count in map(str.split, lines("cntlist.rev")):
            lemma, _, rest = key.partition("%")
            self.uses[lemma][POS_BY_DIGIT[rest[0]]] += int(count)
        self.synset = cache(self._parse)

    def _parse(self, pos: Pos, offset: str) -> Synset:
        _, topic, _, word_count, *fields = self._lines[pos][offset].partition(" | ")[0].split()
        end = 2 * int(word_count, 16)
        starts = range(end + 1, end + 1 + 4 * int(fields[end]), 4)
        return Synset(
            pos,
            offset,
            int(topic),
            words=tuple(word.partition("(")[0] for word in fields[:end:2]),  # as in "alone(p)"
            pointers=tuple(
                (fields[n], POS_BY_LETTER[fields[n + 2]], fields[n + 1]) for n in starts
            ),
        )

    def lemma(self, word: str, pos: Pos) -> str | None:
        """Returns the dictionary form of a word, or None if it cannot be this part of speech.

        "pants" could be its own lemma or the plural of "pant". The one in more use is taken.
        """
        endings = (rule.split(":") for rule in ENDINGS[pos].split())
        regular = [word.removesuffix(old) + new for old, new in endings if word.endswith(old)]
        forms = [self.irregular[pos].get(word, word), word, *regular]
        known = [form for form in forms if form in self._offsets[pos]]
        return max(known, key=lambda form: self.uses[form][pos], default=None)

    def senses(self, lemma: str, pos: Pos) -> list[Synset]:
        """Returns a lemma's meanings, the commonest first."""
        return [self.synset(pos, offset) for offset in self._offsets[pos].get(lemma, ())]

    def all_synsets(self, pos: Pos) -> Iterator[Synset]:
        return (self._parse(pos, offset) for offset in self._lines[pos])

    def follow(self, synset: Synset, symbol: str) -> list[Synset]:
        """Returns the targets of one kind of pointer."""
        return [self.synset(pos, offset) for kind, pos, offset in synset.pointers if kind == symbol]

    def ancestors(self, synset: Synset) -> set[Synset]:
        """Returns the synset, and all that it is a kind of."""
        found, frontier = {synset}, {synset}
        while frontier:  # not by recursion, since the verbs have a cycle
            frontier = {up for down in frontier for up in self.follow(down, HYPERNYM)} - found
            found |= frontier
        return found
