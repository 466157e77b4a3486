"""A covering has every tuple that its space allows, counted here by listing the space's points."""

import itertools
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstone.catalogue.covering import MOST_LEVELS, Covering
from torchstone.catalogue.dimensions import LONGEST, Dim, Sizing


def space(counts, choose, branch=lambda choose: choose):
    """`f1` cannot equal `f0`, `extra` exists only with one level of `f0`, and the last is chosen late."""
    point = {}
    for number, count in enumerate(counts):
        if number == len(counts) - 1:
            if point["f0"] == "1":
                point["extra"] = choose("extra", ("x", "y"))
            choose = branch(choose)
        levels = tuple(str(n) for n in range(count) if number != 1 or str(n) != point["f0"])
        point[f"f{number}"] = choose(f"f{number}", levels)
    return point


def all_points(counts):
    for wanted in itertools.product(*map(range, counts), "xy"):
        names = {**{f"f{n}": str(level) for n, level in enumerate(wanted[:-1])}, "extra": wanted[-1]}
        yield space(
            counts,
            lambda factor, levels, names=names: names[factor] if names[factor] in levels else levels[0],
        )


def tuples(points, strength):
    return {subset for point in points for subset in itertools.combinations(point.items(), strength)}


def covered(counts, strength, seed):
    covering = Covering(strength, seed)
    rows = covering.rows()
    return covering, [space(counts, x.choose, lambda _, x=x: x.branch(first=True).choose) for x in rows]


@settings(max_examples=40)
@given(st.lists(st.integers(2, 4), min_size=3, max_size=5), st.integers(1, 3), st.integers(0, 99))
def test_every_tuple_that_can_occur_does(counts, strength, seed):
    covering, points = covered(counts, strength, seed)
    wanted = tuples(all_points(counts), strength)
    assert tuples(points, strength) == wanted
    assert covering.tally() == (len(wanted), len(wanted))


def test_a_covering_is_small_and_the_same_each_time():
    _, points = covered([4] * 8, 2, 5)
    assert len(points) < 36  # of 60,000 points
    assert covered([4] * 8, 2, 5)[1] == points != covered([4] * 8, 2, 6)[1]


def test_an_observer_counts_what_pairs_leave_of_the_triples():
    observer, points = Covering(3), []
    for row in Covering(2).rows():
        points.append({name: row.choose(name, ("a", "b", "c")) for name in "pqrs"})
        observer.observe(row.choices)
    assert observer.tally() == (len(tuples(points, 3)), 4 * 27)
    assert observer.tally()[0] < 4 * 27


def test_a_space_that_does_not_follow_from_its_choices_is_refused():
    def cover():
        for number, row in enumerate(Covering(2).rows()):
            row.choose("f", ("a",) if number else ("a", "b", "c"))

    with pytest.raises(ValueError, match="did not offer f="):
        cover()


def test_too_many_levels_are_refused():
    with pytest.raises(ValueError, match="make those of f details"):
        next(Covering(2).rows()).choose("f", tuple(map(str, range(MOST_LEVELS))))


def product_cost(m, n, k):
    return m * k + k * n + m * n


def sized(dims, budget, strength, way):
    for row in Covering(strength).rows():
        sizing = Sizing(dims, product_cost, budget, row)
        way(sizing)
        yield sizing.sizes


@settings(max_examples=25)
@given(st.integers(300, 10**6), st.integers(0, 20), st.integers(20, 5000))
def test_sizes_keep_to_their_limits_and_the_budget(budget, least, most):
    dims = [Dim("m"), Dim("n", least, most), Dim("k")]
    for way in (Sizing.by_class, Sizing.at_a_corner):
        for m, n, k in sized(dims, budget, 2, way):
            assert product_cost(m, n, k) <= budget
            assert max(least, 1) <= n <= most
            assert 1 <= min(m, k) <= max(m, k) <= LONGEST


def test_the_corners_have_each_size_long_beside_tiny_ones_and_beside_tiles():
    corners = list(sized([Dim("m"), Dim("n"), Dim("k")], 1_400_000, 1, Sizing.at_a_corner))
    for position in range(3):
        rest = [(sizes[position], min(sizes[:position] + sizes[position + 1 :])) for sizes in corners]
        assert any(size > 2**17 for size, _ in rest)
        assert any(size > 2**15 and other >= 16 for size, other in rest)
    assert any(min(sizes) >= 128 for sizes in corners)


def test_only_random_itself_is_used(monkeypatch):
    """The other methods of `Random` may give other numbers in another Python."""
    monkeypatch.setattr(Random, "getrandbits", None)
    assert list(sized([Dim("m"), Dim("n"), Dim("k")], 5000, 2, Sizing.by_class))
