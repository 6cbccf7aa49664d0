"""Other people's text, made safe for a terminal."""


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Write control characters as Python would in a string literal."""
    return "".join(char if char.isprintable() or (keep_lines and char == "\n") else ascii(char)[1:-1] for char in text)
