"""Telling from its first bytes whether a file is text, and in which encoding."""

import codecs
import re
from typing import NamedTuple

from toolscore.common.files import MARKS

SAMPLE_BYTES = 64 * 1024


class Encoding(NamedTuple):
    name: str
    mark: bytes = b""
    is_guess: bool = False

    @property
    def is_wide(self) -> bool:
        return self.name.startswith(("utf-16", "utf-32"))


def detect(sample: bytes) -> Encoding | None:
    """None if it is not text."""
    for mark, name in MARKS:
        if sample.startswith(mark):
            return Encoding(name, mark)
    if (zeros := sample.count(0)) and (wide := _unmarked_utf16(sample, zeros)):
        return wide
    if zeros > max(len(sample) // 100, 2) or len(re.findall(rb"[\x01-\x06\x0e-\x19]", sample)) * 20 > len(sample):
        return None
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample, len(sample) < SAMPLE_BYTES)
    broken = text.count("\ufffd") - sample.count("\ufffd".encode())
    if broken <= len(re.findall("[^\x00-\x7f\ufffd]", text)) / 2:
        return Encoding("utf-8")
    return Encoding(_code_page(sample), is_guess=True)


def _unmarked_utf16(sample: bytes, zeros: int) -> Encoding | None:
    for name, high in (("utf-16-le", sample[1::2]), ("utf-16-be", sample[0::2])):
        if high.count(0) >= max(0.95 * zeros, len(high) / 2):
            text = codecs.getincrementaldecoder(name)("replace").decode(sample)
            if "".join(text.split()).isprintable():
                return Encoding(name)
    return None


def _code_page(sample: bytes) -> str:
    # Western text has its accents one or two at a time, and on so little evidence a detector often errs.
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if sum(len(run) for run in runs if len(run) > 2) * 4 < sum(map(len, runs)):
        return "cp1252"
    from charset_normalizer import from_bytes

    common = ["cp1251", "koi8_r", "cp932", "euc_jp", "gb18030", "big5", "cp949", "cp1253", "cp1255", "cp1256", "cp874"]
    whole_lines = sample[: sample.rfind(b"\n") + 1] if len(sample) >= SAMPLE_BYTES else sample
    best = from_bytes(whole_lines or sample, cp_isolation=[*common, "cp1252"]).best()
    return best.encoding if best else "cp1252"
