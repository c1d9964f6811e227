"""Splitting text into the stemmed terms by which it is found."""

import itertools
import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"  # Thai, Lao, Japanese, Chinese, Korean
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0dff])"  # Indic vowel signs are no letters to `re`
_WORD = rf"[{_UNSPACED}]+|{_LETTER}+(?:[-_.']{_LETTER}+)*(?:\+\+|#(?!\w))?"  # slow to compile, so left until needed
_ASCII_WORD = re.compile(r"[A-Za-z0-9]+(?:[-_.'][A-Za-z0-9]+)*(?:\+\+|#(?!\w))?")  # the same, and quicker
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_BOUNDARY = re.compile(r"[-_.']|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENT = re.compile("[\u0300-\u036f]")
_STOP_WORDS = frozenset(
    "a an and are as at be by can do does for from how i in is it me my of on or s that the this to was what "  # noqa: SIM905
    "when where which who with you".split()
)
_stemmer = Stemmer.Stemmer("english")
_stemmer_lock = threading.Lock()


def terms(text: str) -> list[str]:
    if text.isascii():
        words = _ASCII_WORD.findall(text)
    else:
        words = re.findall(_WORD, unicodedata.normalize("NFKC", text).replace("\u2019", "'"))
    return list(itertools.chain.from_iterable(map(_terms_of, words)))


def query_terms(query: str) -> list[str]:
    """A query's distinct terms. Stop words count only if it has no others, and operators mean nothing."""
    found = dict.fromkeys(terms(query))
    return [each for each in found if each not in _STOP_WORDS] or list(found)


def meaningful_terms(text: str) -> list[str]:
    """A text's terms in order, without stop words, and with identifiers split into their parts."""
    return [each for each in terms(spelled_out(text)) if each not in _STOP_WORDS]


def spelled_out(identifier: str) -> str:
    """An identifier as separate words: `readFile` and `read_file` each become two."""
    return " ".join(_BOUNDARY.sub(" ", identifier).split())


@lru_cache(maxsize=100_000)
def _terms_of(word: str) -> tuple[str, ...]:
    if _IS_UNSPACED.match(word):  # nothing shows where its words end
        return (*word, *(word[index : index + 2] for index in range(len(word) - 1)))
    parts = [_fold(part) for part in _BOUNDARY.split(word[:200]) if part]
    with _stemmer_lock:
        stems = [part if part in _STOP_WORDS else _stemmer.stemWord(part) for part in parts]
    return (*stems, "".join(parts)) if len(parts) > 1 else tuple(stems)


def _fold(word: str) -> str:
    return word.lower() if word.isascii() else _ACCENT.sub("", unicodedata.normalize("NFD", word.casefold()))
