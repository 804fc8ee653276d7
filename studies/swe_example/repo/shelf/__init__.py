"""A few helpers for a library's loans."""


def fine(days_late: int, daily: int = 20) -> int:
    if days_late <= 2:
        return 0
    return min(days_late * daily, 500)


def may_borrow(loans: int, owed: int) -> bool:
    return loans < 5 and owed == 0


def pages(books: list[str], size: int) -> list[list[str]]:
    return [books[start : start + size] for start in range(0, len(books), size)]
