"""Guessing that a query is not in English, which is the one language that the default embedding model knows."""

import re
import unicodedata

# Frequent words of German, French, Spanish, Portuguese, Italian, Dutch, Swedish, Polish and Indonesian that are not
# also English words.
_FOREIGN_WORDS = frozenset(
    "der das ist ich und nicht ein eine mein meine meinen wie wo wer wann welche welcher wir sind von mit "  # noqa: SIM905
    "le les est une des du je mon mes quel quelle qui que quand nous dans avec "
    "el los las es una del mi mis cual como donde cuando para por "
    "qual quem onde quando meu minha uma "
    "il di che chi mio mia sono della "
    "het een mijn wat waar wanneer hoe ik "
    "vad vem jag och "
    "jest jak jaki jaka gdzie kiedy "
    "apa siapa kapan saya yang".split()
)
_ENGLISH_WORDS = frozenset(
    "the is are of and to for with my our what which who when where how does did".split()  # noqa: SIM905
)


def seems_foreign(query: str) -> bool:
    """Whether it has more signs of another language than of English. A few keywords may have neither."""
    words = re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", query))
    english = sum(word.lower() in _ENGLISH_WORDS for word in words)
    return sum(map(_is_foreign, words)) > english


def _is_foreign(word: str) -> bool:
    if word.isascii():
        return word.lower() in _FOREIGN_WORDS and not word.isupper()  # MIT and DES are names.
    is_latin = unicodedata.name(word[0], "").startswith("LATIN")
    return not (is_latin and word[0].isupper())  # So is José.
