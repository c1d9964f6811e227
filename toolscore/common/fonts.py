"""Where systems keep a font that has Chinese, Japanese and Korean. `toolscore setup` installs WenQuanYi."""

import glob

CJK_FONT_PATTERNS = (  # the best first
    "/usr/share/fonts/**/NotoSansCJK-Regular.ttc",
    "/usr/share/fonts/**/wqy-microhei.ttc",
    "/usr/share/fonts/**/wqy-zenhei.ttc",
    "/System/Library/Fonts/Supplemental/Arial Unicode.ttf",
)


def has_cjk_font() -> bool:
    return any(glob.glob(pattern, recursive=True) for pattern in CJK_FONT_PATTERNS)  # noqa: PTH207
