from shelf import fine, may_borrow, pages


def test_two_days_are_free():
    assert (fine(2), fine(3)) == (0, 60)


def test_fines_have_a_cap():
    assert fine(100) == 500


def test_five_loans_are_the_most():
    assert (may_borrow(4, 0), may_borrow(5, 0)) == (True, False)


def test_debts_stop_loans():
    assert not may_borrow(0, 1)


def test_pages_hold_every_book():
    assert pages(["a", "b", "c"], 2) == [["a", "b"], ["c"]]
