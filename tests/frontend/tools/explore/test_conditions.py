SHARE = """
type Count = int where CONDITION
let ask : !string -> !{ n: Count } = agent { ... }
let main : !string -> !number = plumb(input, output) { input ; ask ; map(12 / (n - 500)) ; output }
"""


def test_a_value_that_a_condition_excludes_is_never_tried(explore):
    result = explore(SHARE.replace("CONDITION", ". > 500"))
    assert (result.code, result.err) == (0, "No fault in 20 runs.\n")


def test_a_fault_within_the_condition_is_found(explore):
    result = explore(SHARE.replace("CONDITION", ". >= 500"))
    assert result.code == 3 and "division by zero" in result.out + result.err


def test_a_condition_that_nothing_meets_is_named(explore):
    result = explore(SHARE.replace("CONDITION", ". > 1 and . < 2"))
    assert result.code == 2 and "meets `. > 1 and . < 2`" in result.err
