"""How each kind of personal data is recognized. Every repeat is bounded, so that no text takes long."""

import ipaddress
import re
import string
from collections.abc import Callable, Iterator

from toolscore.gateway.redaction.escapes import Span

# Chinese and Japanese put no space before an address, so their characters do not count as part of one.
_LETTER = r"[^\W\u2e80-\uffff]"
_AT_DOMAIN = re.compile(rf"(?:@|%40|&#64;)(?:(?:{_LETTER}|-){{1,63}}\.){{1,8}}[^\W\d_\u2e80-\uffff]{{2,24}}")
_LOCAL_PART_BACKWARDS = re.compile(rf"(?:{_LETTER}|[.%+'-]){{0,63}}{_LETTER}")
_NOT_A_DOMAIN = re.compile(r"\.(?:png|jpe?g|gif|svg|webp)$", re.IGNORECASE)  # as in logo@2x.png

# A number stands by itself: it is no part of a longer number, a decimal, an id or a word.
_START, _END = r"(?<![0-9A-Za-z])(?<![0-9]\.)", r"(?![0-9A-Za-z]|\.[0-9])"
_GAP = r"[ \u00a0\u2009\u202f.\u2013-]"
_CARD = re.compile(
    rf"(?={_START}([2-6][0-9]{{12,18}}|[2-6][0-9]{{3}}({_GAP})(?:[0-9]{{4}}\2[0-9]{{4}}\2[0-9]{{1,4}}|[0-9]{{6}}\2[0-9]{{4,5}}))"
    rf"(?:\.0)?{_END}(?:\2([0-9]{{3}}){_END})?)"  # a column of floats adds .0
)
_IBAN = re.compile(
    r"(?<![0-9A-Za-z])(?=([A-Z]{2}[0-9]{2}(?:[A-Z0-9]{11,30}|(?:\s[A-Z0-9]{4}){2,7}(?:\s[A-Z0-9]{1,3})?))(?![0-9A-Za-z]))"
)
_LETTERS_AS_NUMBERS = str.maketrans({letter: str(int(letter, 36)) for letter in string.ascii_uppercase})
_SHORTEST_IBAN = 15
_SSN = re.compile(
    rf"{_START}(?<![0-9]-)(?!000|666)[0-9]{{3}}([- ])(?!00)[0-9]{{2}}\1(?!0000)[0-9]{{4}}{_END}(?!-[0-9])"
)
_AMOUNT = r"[0-9]{1,15}\.[0-9]{1,2}(?![0-9]|\.[0-9])"
_PHONE = re.compile(
    rf"(?<![0-9A-Za-z+])\+(?!{_AMOUNT})[1-9](?:[ \u00a0.()-]{{0,2}}[0-9]){{7,14}}(?![0-9])"
    rf"|{_START}(?<![0-9]-)(?:(?:00)?1[ .-])?(?:\([2-9][0-9]{{2}}\) ?|[2-9][0-9]{{2}}[ .-])"
    r"[0-9]{3}[ .-][0-9]{4}(?![0-9])"
)
_IP = re.compile(
    rf"(?<![0-9A-Za-z:])(?:[0-9A-Fa-f]{{0,4}}:){{2,7}}(?:(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}|[0-9A-Fa-f]{{1,4}})(?![0-9A-Za-z])"
    rf"|{_START}(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}{_END}"
)
_TOKEN = re.compile(
    r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abps]-|[sr]k[-_]|hf_|ts_|AIza)[\w-]{20,500}|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?<![\w-])eyJ[\w-]{8,2000}\.eyJ[\w-]{8,8000}\.[\w-]{0,2000}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]{0,20000}(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
    re.ASCII,
)


def _emails(text: str) -> Iterator[Span]:
    for domain in _AT_DOMAIN.finditer(text):
        before = text[max(domain.start() - 64, 0) : domain.start()]
        if (local := _LOCAL_PART_BACKWARDS.match(before[::-1])) and not _NOT_A_DOMAIN.search(domain[0]):
            yield domain.start() - local.end(), domain.end()


def _cards(text: str) -> Iterator[Span]:
    """Three more digits may be the end of a long number, or a security code after a usual one."""
    for match in _CARD.finditer(text):
        if match[3] and _passes_luhn(match[1] + match[3]):
            yield match.start(1), match.end(3)
        elif _passes_luhn(match[1]):
            yield match.span(1)


def _passes_luhn(number: str) -> bool:
    digits = [int(each) for each in reversed(number) if each.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * each, 10)) for each in digits[1::2])) % 10 == 0


def _ibans(text: str) -> Iterator[Span]:
    """A short word after one looks like another group, so the longest part with the right check digits is taken."""
    for match in _IBAN.finditer(text):
        groups = match[1].split()
        while len(compact := "".join(groups)) >= _SHORTEST_IBAN:
            if int((compact[4:] + compact[:4]).translate(_LETTERS_AS_NUMBERS)) % 97 == 1:
                yield match.start(1), match.start(1) + len(" ".join(groups))
                break
            groups.pop()


def _ip_addresses(text: str) -> Iterator[Span]:
    for match in _IP.finditer(text):
        try:
            ipaddress.ip_address(match[0])
        except ValueError:
            continue
        yield match.span()


def _matches_of(pattern: re.Pattern[str]) -> Callable[[str], Iterator[Span]]:
    return lambda text: (match.span() for match in pattern.finditer(text))


FINDERS: dict[str, Callable[[str], Iterator[Span]]] = {
    "email": _emails,
    "card": _cards,
    "iban": _ibans,
    "ssn": _matches_of(_SSN),
    "phone": _matches_of(_PHONE),
    "ip": _ip_addresses,
    "token": _matches_of(_TOKEN),
}
