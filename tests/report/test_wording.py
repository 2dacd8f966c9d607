from recipe_runner.report.wording import bound


def test_a_limit_keeps_the_digits_that_it_was_written_with():
    assert [bound(value, "ratio") for value in (0.9, 0.99999)] == ["90.00%", "99.999%"]
