import gzip
import random
import re
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest

from keras_mnbab import Result, Status, logic, vnnlib
from keras_mnbab.results import TIMED_OUT
from keras_mnbab.vnnlib import syntax

DECLARED = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
BOUNDED = DECLARED + "(assert (>= X_0 -0.5))\n(assert (<= X_0 1))\n(assert (>= X_1 0))\n(assert (<= X_1 0.25))\n"
ONE = BOUNDED + "(assert (or (and (>= Y_0 Y_1) (< Y_0 2)) (<= Y_1 -3)))\n"
TWO = """(vnnlib-version <2.0>)
(declare-network f
    (declare-input X real [1, 2])
    (declare-output Y real [1,2]))
(assert (and (>= X[0,0] -0.5) (<= X[0, 0] 1.0) (>= X [0,1] 0.0) (<= X[ 0,1 ] 0.25)))
(assert (or (and (>= Y[0,0] Y[0,1]) (< Y[0,0] 2.0)) (<= Y[0,1] -3.0)))
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="property.vnnlib"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return vnnlib.read(path)

    return read


def listed(query):
    return query.lower.tolist(), query.upper.tolist(), [[part.tolist() for part in case] for case in query.cases]


@pytest.mark.parametrize(
    "content",
    [
        ONE,
        TWO,
        "\ufeff" + ONE,
        ONE.replace("\n", "\r\n"),
        ONE.replace("\n", " ; a comment with ( and [\r"),
        "; d\xe9j\xe0 vu\n".encode("latin-1") + ONE.encode(),
        ONE.replace("-0.5", "(- 0.5)").replace("0.25", "2.5E-1").replace("X_0 1", "X_0 +1."),
        ONE.replace("(<= X_1 0.25)", "(>= 1 (* 4 X_1))").replace("(< Y_0 2)", "(not (>= (- Y_0 1 1) 0))"),
        ONE.replace("0.25", "(/ 1 4)") + "(assert (<= X_0 7))(assert (<= 0 1))",
        ONE.replace(" ", "  "),
        ONE.replace(" ", "\t").replace("\n", ""),
        "; (assert (<= X_0 0))\n" + ONE,
        ONE + "(assert (>= X_0 -7))\n(assert (<= X_1 25e-2))",
        ONE.replace("0.25", "(/ (* 2 3) 4 6)").replace("< Y_0 2", "< (* 4 Y_0 0.25) 2"),
        TWO.replace("<= X[0, 0] 1.0", "<= X[0,0] 9") + "(assert (<= X[0,0] 1))",
        "(set-logic QF_LRA)" + ONE + "(check-sat)",
    ],
)
def test_every_spelling_reads_the_same(read, content):
    (query,) = read(content).queries
    cases = [[[[-1, 1], [1, 0]], [0, -2], [False, True]], [[[0, 1]], [3], [False]]]
    assert listed(query) == ([-0.5, 0], [1, 0.25], cases)
    assert not query.logits


def test_gzip(read):
    packed = gzip.compress(ONE.encode())
    assert listed(*read(packed, "p.vnnlib.gz").queries) == listed(*read(ONE).queries)
    with pytest.raises(ValueError, match="Cannot unpack"):
        read(packed[:-20], "p.vnnlib.gz")
    with pytest.raises(ValueError, match=r"ends in \.gz"):
        read(packed)


def test_a_disjunction_over_inputs_gives_one_query_for_each_box(read):
    extra = "(assert (or (<= X_0 0) (and (>= X_0 0.5) (>= Y_1 1)) (>= X_0 9)))"
    left, right = read(ONE + extra).queries
    assert (left.lower[0], left.upper[0], right.lower[0], right.upper[0]) == (-0.5, 0, 0.5, 1)
    assert [len(case.rows) for case in left.cases + right.cases] == [2, 1, 3, 2]


def test_a_box_holds_exactly_the_floats_that_satisfy_its_bounds(read):
    (query,) = read(ONE + "(assert (> X_0 0))(assert (<= (* 10 X_0) 1))(assert (= X_1 0.125))").queries
    assert query.lower.tolist() == [np.nextafter(0, 1), 0.125]
    assert Fraction(query.upper[0]) < Fraction(1, 10) < Fraction(np.nextafter(query.upper[0], 1))
    assert query.upper[1] == 0.125


def test_an_impossible_assertion_leaves_nothing_to_search(read):
    assert read(ONE + "(assert (< Y_0 Y_0))").queries == ()


def test_several_tensors_are_laid_end_to_end(read):
    spec = read(
        """(vnnlib-version <2.0>)
        (declare-network f (declare-input A Real []) (declare-input B Real [1])
                           (declare-output P Real [2,2]) (declare-output Q Real []))
        (assert (== A 1)) (assert (== B[0] 2)) (assert (> P[1,0] Q))"""
    )
    assert listed(*spec.queries) == ([1, 2], [1, 2], [[[[0, 0, -1, 0, 1]], [0], [True]]])


def test_declared_shapes_are_matched_with_the_models(read):
    one, two = read(ONE).declared, read(TWO).declared
    assert vnnlib.input_shapes(one, {"a": (1,), "b": (1, 1)}) == [(1,), (1, 1)]
    assert vnnlib.input_shapes(two, {"a": (None,)}) == [(2,)]
    with pytest.raises(ValueError, match="declares 2 inputs, but the model has 3"):
        vnnlib.input_shapes(one, {"a": (3,)})
    with pytest.raises(ValueError, match="open sizes"):
        vnnlib.input_shapes(one, {"a": (None,)})
    with pytest.raises(ValueError, match="shapes"):
        vnnlib.input_shapes(two, {"a": (2,), "b": (2,)})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "Expected declarations"),
        ("hello", "Expected (declare-const"),
        (ONE.encode("utf-16"), "UTF-8"),
        (ONE[:-4], "cut short"),
        (BOUNDED, "nothing about the outputs"),
        (ONE + ")", "too many"),
        (ONE + "(assert (or (<= Y_0 0) (assert (<= X_0 0))))", "missing from (assert (or"),
        (ONE.replace("-0.5))", "-0.5)"), "missing from (assert (>= X_0 -0.5))"),
        (ONE + "(assert (<= X_2 1))", "Received: X_2"),
        (TWO + "(declare-const X_0 Real)", "exactly one"),
        (ONE.replace("(assert (<= X_1 0.25))", ""), "X_1 has no upper bound"),
        (ONE.replace("-0.5", "2"), "X_0 has lower bound 2.0 above upper bound 1.0"),
        (ONE.replace("0.25", "nan"), "finite number"),
        (ONE.replace("0.25", "1e999"), "finite number"),
        (ONE.replace("0.25", "0,25"), "Received: 0,25"),
        (ONE.replace("< Y_0", "< Y_2"), "Received: Y_2"),
        (ONE.replace("X_1", "X_2"), "Missing: X_1"),
        (ONE + "(declare-const Y_0 Real)", "once each"),
        (ONE + "(assert (<= X_0 X_1))", "only with a constant"),
        (ONE + "(assert (<= Y_0 X_1))", "only with a constant"),
        (ONE + "(assert (<= (* Y_0 Y_1) 1))", "linear"),
        (ONE + "(assert (<= Y_0 1 2))", "comparison of two terms"),
        (ONE + "(assert (<= Y_0 (* " + "1e300 " * 1000 + ")))", "bits"),
        (ONE + "(" * 100_000, "100 deep"),
        (ONE + "()" * 3_000_000, "3,000,000 opening parentheses"),
        (ONE + "(assert (or (<= Y_0 0) (<= Y_1 0)))" * 60, "10,000 ways to fail"),
        (TWO.replace("real", "float32"), "as `real`"),
        (TWO.replace("2.0>", "3.0>"), "<2.0>"),
        (TWO.replace("(vnnlib-version <2.0>)", ""), "must start with"),
        (TWO.replace("[1, 2]", "[9999, 9999]"), "1,000,000 variables"),
        (TWO.replace("Y[0,1] -3", "Y[0,2] -3"), "Received: Y[0,2]"),
        (TWO.replace("(declare-output", '(declare-hidden H real [1] "h") (declare-output'), "declare-hidden"),
        (TWO + "(declare-network g (declare-input A real [1]) (declare-output B real [1]))", "exactly one"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_bad_files_get_one_line_that_names_the_cause(read, content, words):
    with pytest.raises(ValueError, match=rf"^\S*property\.vnnlib: .*{re.escape(words)}.*$"):
        read(content)


def test_size_is_limited_after_unpacking(read, monkeypatch):
    monkeypatch.setattr(syntax, "MAX_CHARACTERS", 10_000)
    with pytest.raises(ValueError, match="10,000 characters"):
        read(gzip.compress(b" " * 10_001), "p.vnnlib.gz")


def test_a_bomb_is_refused_without_unpacking_the_rest(read):
    with pytest.raises(ValueError, match="64,000,000 characters"):
        read(gzip.compress(b" " * 2**20) * 70 + b"not gzip", "p.vnnlib.gz")


def test_the_work_grows_with_the_file_and_not_with_its_expansion(read):
    def calls(owner, name, assertions):
        with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:
            read(ONE + assertions)
        return spy.call_count

    choice = "(or (<= Y_0 0) (<= Y_1 0))"
    assert calls(logic, "round_down", f"(assert {choice})" * 8 + "(assert (or (<= X_0 0) (<= X_0 1)))") < 30
    assert calls(logic, "_expand", f"(assert (or (<= Y_0 0) (and {choice * 60} (< 1 0))))") < 30


def test_answers_use_each_versions_words(read):
    late = Result(Status.UNKNOWN, reason=TIMED_OUT)
    assert [vnnlib.verdict(Result(status)) for status in Status] == ["unsat", "sat", "unknown"]
    assert (vnnlib.verdict(late, 1), vnnlib.verdict(late, 2)) == ("timeout", "timed-out")
    values = [np.float32([0.1, -1])], [np.array([1e-7, 2])]
    assert vnnlib.witness(read(ONE).declared, *values) == (
        "((X_0 0.10000000149011612)\n (X_1 -1.0)\n (Y_0 0.0000001)\n (Y_1 2.0))"
    )
    assert vnnlib.witness(read(TWO).declared, *values) == (
        "X real [1,2]\n0.10000000149011612\n-1.0\nY real [1,2]\n0.0000001\n2.0"
    )


def random_formula(rng, depth):
    """A formula as VNN-LIB and as Python."""
    if depth and rng.random() < 0.8:
        word = rng.choice(["and", "or", "not"])
        texts, codes = zip(*(random_formula(rng, depth - 1) for _ in range(1 if word == "not" else 2)), strict=True)
        return f"({word} {' '.join(texts)})", f"(not {codes[0]})" if word == "not" else f"({f' {word} '.join(codes)})"
    terms = [("X_0", "X_0"), ("(- X_1)", "-X_1"), ("Y_0", "Y_0"), ("(- Y_0 (* 2 Y_1) 1)", "Y_0 - 2 * Y_1 - 1")]
    (text, code), sign, limit = rng.choice(terms), rng.choice(["<", "<=", ">", ">=", "==", "!="]), rng.randint(0, 2) / 4
    return f"({sign} {text} {limit})", f"({code} {sign} {limit})"


def is_unsafe(query, x, y):
    rows = [(case.rows @ y + case.offsets, case.strict) for case in query.cases]
    inside = np.all((query.lower <= x) & (x <= query.upper))
    return inside and any(np.all(np.where(strict, values < 0, values <= 0)) for values, strict in rows)


def test_random_formulas_mean_what_python_says(read):
    rng = random.Random(0)
    for _ in range(150):
        text, code = random_formula(rng, 3)
        queries = read(f"{BOUNDED}(assert (or (> Y_0 100) {text}))").queries
        for _ in range(20):
            x = np.array([rng.randint(-2, 4), rng.randint(0, 1)]) / 4
            y = np.array([rng.randint(-1, 5), rng.randint(-1, 1)]) / 4
            expected = eval(code, {"X_0": x[0], "X_1": x[1], "Y_0": y[0], "Y_1": y[1]})
            assert any(is_unsafe(query, x, y) for query in queries) == expected, text


def test_damaged_files_are_read_or_refused_with_a_value_error(read):
    rng, outcomes = random.Random(0), set()
    spare = [
        "()",
        "(())",
        "(-)",
        "(/ 1 0)",
        "1e-320",
        "1e308",
        "[",
        "]",
        "[]",
        "\xb2",
        "\x1b",
        ";",
        "(and)",
        "(* X_0 0)",
    ]
    for _ in range(1500):
        words = re.findall(r"[()]|[^\s()]+", rng.choice([ONE, TWO]))
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(words))
            words[place : place + rng.randint(0, 1)] = [rng.choice([*words, *spare])] * rng.randint(0, 1)
        try:
            queries = read(" ".join(words)).queries
        except ValueError as error:
            assert str(error).isprintable()
            outcomes.add("refused")
        else:
            assert all(np.all((-np.inf < q.lower) & (q.lower <= q.upper) & (q.upper < np.inf)) for q in queries)
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_a_file_from_each_competition_category_is_read(shared):
    folders = sorted((shared / "benchmarks" / "vnncomp2021").glob("*/vnnlib"))
    sizes = {folder.parent.name: len(vnnlib.read(min(folder.iterdir())).queries[0].lower) for folder in folders}
    assert (sizes["acasxu"], sizes["mnistfc"], sizes["oval21"]) == (5, 784, 3072)
