"""Numbers of things, as messages give them."""


def counted(count: int, noun: str) -> str:
    """Such as "1 task" and "1,200 tasks"."""
    return f"{count:,} {noun}" + "s" * (count != 1)
