from fractions import Fraction
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinet_model.core.routing import Route, choose_gap, reach, route

times = st.fractions(0, 1, max_denominator=500).filter(lambda t: 0 < t < 1)
gaps = st.integers(1, 60)


@pytest.mark.parametrize(
    ("gap", "counts"),
    [
        (2, [1]),
        (8, [7]),
        (9, [1, 6, 1]),
        (12, [2, 7, 2]),
        (16, [4, 7, 4]),
        (24, [8, 7, 8]),
        (30, [8, 13, 8]),
    ],
)
def test_whole_steps_follow_algorithm_1(gap, counts):
    groups = [
        (r, len(list(run)))
        for r, run in groupby(route(Fraction(i, gap), gap).route for i in range(1, gap))
    ]
    order = [Route.INET] if gap <= 8 else [Route.PNET_FORWARD, Route.PNET_INET, Route.PNET_BACKWARD]
    assert groups == list(zip(order, counts, strict=True))


@given(times, gaps)
def test_reversing_time_mirrors_the_route(t, gap):
    mirror = {Route.PNET_FORWARD: Route.PNET_BACKWARD, Route.PNET_BACKWARD: Route.PNET_FORWARD}
    there, back = route(t, gap).route, route(1 - t, gap).route
    assert back is mirror.get(there, there)


@given(st.integers(1, 24))
def test_inet_never_bridges_more_than_a_short_gap(gap):
    assert 0 < gap * (1 - 2 * reach(gap)) <= 8


@given(times, gaps)
def test_inet_works_strictly_between_its_ends(t, gap):
    step = route(t, gap)
    fraction = step.middle_time(t)
    if step.route in (Route.PNET_FORWARD, Route.PNET_BACKWARD):
        assert fraction is None
    else:
        assert 0 < fraction < 1
        assert step.reach + fraction * (1 - 2 * step.reach) == t


@given(st.integers(1, 100), st.floats(0, 2000))
def test_motion_only_raises_the_gap_and_never_past_24(factor, motion):
    assert choose_gap(Fraction(factor), 0, 8) == min(factor, 24)
    assert min(factor, 24) <= choose_gap(Fraction(factor), motion, 8) <= 24
    assert choose_gap(Fraction(2), 100, 8) == 12
