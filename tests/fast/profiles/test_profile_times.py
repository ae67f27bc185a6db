"""Days and hours: as people type them, and against a clock that is read minute by minute."""

import time
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hosttune.config.load import parse_config
from hosttune.errors import Refused
from hosttune.profiles import calendar
from tests.fast.zones import BERLIN, LORD_HOWE, SANTIAGO, UTC, zone

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
# In each zone, both changes of 2027, and a plain Sunday's midnight.
EVENTS = {
    UTC: ["2027-01-04 00:00"],
    BERLIN: ["2027-03-28 03:00", "2027-10-31 02:30", "2027-01-04 00:00"],
    LORD_HOWE: ["2027-04-04 01:45", "2027-10-03 02:30"],
    SANTIAGO: ["2027-04-03 23:30", "2027-09-05 01:00"],
}


def minutes(when):
    text = (
        "version: 1\nlanes: {ci: {cores: rest}}\nprofiles:\n  p:\n"
        f"    lanes: {{ci: {{max_frequency: 3 GHz}}}}\n    when: {when}\n"
    )
    return parse_config(text.encode(), "file").profiles[0].when.minutes


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        *(
            ("{days: Mon-Fri}", f"{{days: {days}}}")
            for days in [
                "mon-fri",
                "Monday-Friday",
                "MON - FRI",
                "Mon\N{EN DASH}Fri",
                "Mon..Fri",
                "Mon to Fri",
                "weekdays",
                "[Mo, Tues, Wed-Thurs, Fridays]",
                "'Mon, Tue-Fri'",
            ]
        ),
        ("{days: [Sat, Sun, Mon]}", "{days: Sat-Mon}"),
        *(
            ("{hours: '09:00-18:00'}", f"{{hours: {hours}}}")
            for hours in [
                "9:00-18:00",
                "09:00 - 18:00",
                "9-18",
                "0900-1800",
                "9.00-18.00",
                "9am-6PM",
                "09:00:00-18:00:00",
                "[9:00-12:00, 12:00-18:00]",
            ]
        ),
        ("{hours: '09:00-18:00'}", "\n      hours: 9:00-18:00"),
        ("{hours: '18:00-24:00'}", "{hours: 18:00-0:00}"),
        ("{hours: '00:00-12:30'}", "{hours: 12am-12:30pm}"),
        ("{hours: '22:00-06:00'}", "{hours: 22-6}"),
        ("{days: Mon}", "{days: Mon, hours: 00:00-24:00}"),
    ],
)
def test_every_spelling_means_the_same(clean, typed):
    assert minutes(typed) == minutes(clean)


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("{hours: 18:00}", "'18:00' is not a range of hours"),
        ("{hours: [9:00, 18:00]}", "'9:00' is not a range of hours"),
        ("{hours: 1080}", "'1080' is not a range of hours"),
        ("{hours: 9-5}", "end it with 17:00 for the same day, or 05:00 for the next morning"),
        ("{hours: 9:00-5:30}", "could end in the afternoon or in the morning"),
        ("{hours: 1-5pm}", "has am or pm at only one end"),
        ("{hours: 9:00-9:00}", "could mean no time or all day"),
        ("{hours: 9:00-25:00}", "'25:00' is not a time of day"),
        ("{hours: 9:60-18:00}", "'9:60' is not a time of day"),
        ("{hours: 24:00-06:00}", "starts at the end of the day"),
        ("{hours: {from: 9}}", "this must be a single value or a list"),
        ("{hours: []}", "the list is empty"),
        ("{days: 1-5}", "'1' is not a day"),
        ("{days: S}", "'s' is not a day"),
        ("{days: Mon-Wed-Fri}", "is not a range of days"),
        ("{days: ''}", "is not a day"),
        ("{}", "there is no condition"),
        ("", "there is no value"),
        ("{hour: 9-18}", "did you mean hours?"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(when, message):
    with pytest.raises(Refused) as refusal:
        minutes(when)
    assert message in str(refusal.value) and str(refusal.value).startswith("file:6:")


def by_the_wall_clock(days, start, end, moment):
    local = time.localtime(moment)
    minute, yesterday = local.tm_hour * 60 + local.tm_min, (local.tm_wday - 1) % 7
    if start < end:
        return local.tm_wday in days and start <= minute < end
    return (local.tm_wday in days and minute >= start) or (yesterday in days and minute < end)


quarters = st.one_of(st.integers(0, 15), st.integers(88, 95), st.integers(0, 95))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([(rule, event) for rule, events in EVENTS.items() for event in events]),
    st.sets(st.integers(0, 6), min_size=1),
    st.lists(quarters, min_size=2, max_size=2, unique=True),
    st.integers(-30 * 3600, 3 * 3600),
)
def test_the_next_switch_is_the_first_minute_that_differs(event, days, ends, offset):
    start, end = (15 * quarter for quarter in ends)
    hours = "-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in (start, end))
    week = minutes(f"{{days: [{', '.join(DAYS[day] for day in days)}], hours: {hours}}}")
    with zone(event[0]):
        moment = datetime.fromisoformat(event[1]).timestamp() + offset
        for _ in range(3):
            is_on = by_the_wall_clock(days, start, end, moment)
            assert calendar.holds(week, moment) == is_on
            expected = moment // 900 * 900 + 900
            while by_the_wall_clock(days, start, end, expected) == is_on:
                expected += 900
            assert calendar.next_edge(week, moment) == expected
            moment = expected


def test_hours_that_the_clocks_skip_come_a_week_later():
    with zone(BERLIN):
        start = calendar.parse_moment("2027-03-22 12:00")
        edge = calendar.next_edge(minutes("{days: Sun, hours: 02:00-02:45}"), start)
        assert edge == calendar.parse_moment("2027-04-04T00:00Z")
