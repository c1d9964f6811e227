"""Text in symbol fonts, which draw something other than the letter that is stored: `m` in Symbol is a Greek mu."""

# ruff: noqa: RUF001

_SYMBOL_FROM_20 = " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼"
_SYMBOL_FROM_A0 = "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑"
_FONTS = {
    "symbol": dict(enumerate(_SYMBOL_FROM_20, 0x20)) | dict(enumerate(_SYMBOL_FROM_A0, 0xA0)),
    "wingdings": dict(
        zip(b'"(*JKLlnopqx\xa7\xa8\xd8\xdf\xe0\xe7\xe8\xfb\xfc\xfd\xfe', "✂☎✉☺😐☹●■☐☐☐☒▪☐➢←→←→✗✓☒☑", strict=True)
    ),
    "wingdings 2": dict(zip(b"OPQRST\xa3", "✗✓☒☑☒☒☐", strict=True)),
    "wingdings 3": {},
    "webdings": dict(zip(b"ar", "✓✗", strict=True)),
}
_PRIVATE_USE = 0xF000  # Office often adds this to a symbol's code.


def as_drawn(text: str, font: str) -> str:
    """The Unicode for what `font` draws, with a note for each symbol that is not known."""
    known = _FONTS.get(font.lower())
    if known is None:
        return text
    drawn = []
    for character in text:
        code = ord(character) - _PRIVATE_USE if is_private(character) else ord(character)
        is_symbol = 0x20 < code <= 0xFF
        drawn.append(known.get(code, f"[{font} symbol {code}]") if is_symbol else chr(code))
    return "".join(drawn)


def is_private(character: str) -> bool:
    return _PRIVATE_USE <= ord(character) <= _PRIVATE_USE + 0xFF


def bullet(character: str, font: str) -> str:
    """A list's bullet. Most are decoration, but a tick or a cross says something."""
    drawn = as_drawn(character, font)
    return f"- {drawn}" if drawn and drawn in "✓✔✗✘☐☑☒" else "-"
