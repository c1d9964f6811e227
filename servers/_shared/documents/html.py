"""Turning HTML into Markdown."""

import re


def html_as_markdown(html: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        extract_metadata=False, compact_tables=True, preprocessing=PreprocessingOptions(enabled=False)
    )
    html = re.sub(r"(?i)<sup\b[^>]*>", r"\g<0>^", html)  # or 10 cubed would read as 103
    markdown = convert(html.encode(errors="replace").decode(), options).content or ""
    return re.sub(r"\(data:[^)\s]*\)", "()", markdown).strip()


def looks_like_html(text: str) -> bool:
    return text.lstrip().startswith("<") and bool(re.search(r"<(html|HTML|TABLE|table)[\s>]", text[:4000]))
