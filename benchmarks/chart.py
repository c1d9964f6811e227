"""A bar chart as SVG, readable on a light or a dark page."""

from html import escape

ROW, LABELS, BARS = 24, 150, 420
OURS, OTHERS, INK = "#2f62d6", "#9aa3b2", "#7a8290"


def bar_chart(groups: dict[str, dict[str, float]], unit: str) -> str:
    """Each group has a scale of its own."""
    parts, y = [], 0
    for title, values in groups.items():
        parts.append(f'<text y="{(y := y + ROW)}" font-weight="bold">{escape(title)}</text>')
        for name, value in sorted(values.items(), key=lambda item: item[1]):
            y, width = y + ROW, value / max(values.values()) * BARS
            colour = OURS if name == "toolscore" else OTHERS
            parts.append(f'<text y="{y}">{escape(name)}</text>')
            parts.append(f'<rect x="{LABELS}" y="{y - 14}" width="{width:.0f}" height="18" fill="{colour}"/>')
            parts.append(f'<text x="{LABELS + width + 6:.0f}" y="{y}">{value:,.0f} {unit}</text>')
        y += ROW // 2
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{LABELS + BARS + 90}" height="{y}"'
    return "\n".join([f'<svg {frame} font-family="sans-serif" font-size="14" fill="{INK}">', *parts, "</svg>\n"])
