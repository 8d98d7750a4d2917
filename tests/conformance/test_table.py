from tests.conformance.table import PAGE, page


def test_the_operator_table_is_current():
    assert PAGE.read_text() == page(), "run `python -m tests.conformance.table`"
