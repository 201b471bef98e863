from html import escape


def bar_chart(title, values):
    scale, height = 400 / max(values.values()), 56 + 36 * len(values)
    rows = []
    for row, (name, value) in enumerate(sorted(values.items(), key=lambda item: -item[1])):
        y, colour = 48 + 36 * row, "#1f6f54" if name.startswith("Gate") else "#9aa3ad"
        rows += [
            f'<text x="200" y="{y + 17}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="210" y="{y}" width="{value * scale:.0f}" height="24" rx="3" fill="{colour}"/>',
            f'<text x="{218 + value * scale:.0f}" y="{y + 17}">{value:,.0f}</text>',
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{height}" role="img"',
            '  font-family="system-ui, sans-serif" font-size="14" fill="#1c2127">',
            f'<title>{escape(title)}</title><rect width="100%" height="100%" rx="8" fill="#fff"/>',
            f'<text x="16" y="28" font-weight="600">{escape(title)}</text>',
            *rows,
            "</svg>\n",
        ]
    )
