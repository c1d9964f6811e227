"""Correcting a query's typos, with the tools' own words as the dictionary."""

import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence, Set

MIN_LENGTH = 4  # a shorter word is one edit away from too many others
MAX_LENGTH = 20
MAX_WORDS_TRIED = 10
_WORD = re.compile(r"(?<![^\W_])[A-Za-z]+(?![^\W_])")


def words_of(text: str) -> list[str]:
    """Its distinct words of English letters, in lower case."""
    return list(dict.fromkeys(word.lower() for word in _WORD.findall(text)))


def corrections_for(unknown: Sequence[str], dictionary: Set[str], count_with: Callable[[str], int]) -> dict[str, str]:
    """For each unknown word, the word one edit away that most of the caller's tools have, if there is one."""
    corrections = {}
    for typo in [word for word in unknown if MIN_LENGTH <= len(word) <= MAX_LENGTH][:MAX_WORDS_TRIED]:
        if candidates := sorted(filter(count_with, dictionary & set(_one_edit_away(typo)))):
            corrections[typo] = max(candidates, key=count_with)
    return corrections


def corrected(text: str, corrections: Mapping[str, str]) -> str:
    return _WORD.sub(lambda word: corrections.get(word[0].lower(), word[0]), text)


def _one_edit_away(word: str) -> Iterator[str]:
    """The first letter stays, because people seldom get that wrong: "yaml" is not a slip for "xaml"."""
    for position in range(1, len(word) + 1):
        head, tail = word[:position], word[position:]
        yield head + tail[1:]
        yield head + tail[1:2] + tail[:1] + tail[2:]
        for letter in string.ascii_lowercase:
            yield head + letter + tail
            yield head + letter + tail[1:]
