"""Users' text, made safe to print."""


def plain(text: object) -> str:
    """The text with control characters, escapes and invisible marks spelt out, as in `\\x1b`.

    Brackets are left alone: hand the result to rich as `Text`, never as markup.
    """
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
