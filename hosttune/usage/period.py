"""What happened between two of the daemon's samples. A reading that the host lacks is None."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hosttune.advice.measure.accounts import Gain
from hosttune.advice.measure.model import Interval, Owner
from hosttune.cpuset import CpuSet
from hosttune.layout.model import Lane
from hosttune.machine.instruments import GpuUsage
from hosttune.tenants.loans import Tally


class LanePeriod(NamedTuple):
    lane: Lane
    busy: float
    used: float | None
    waited: float | None
    khz: int | None
    cap_khz: int | None
    loan: Tally | None = None  # of a lender
    lent_seconds: float = 0.0  # of `busy`, what borrowers did; below zero for a borrower


class TenantPeriod(NamedTuple):
    cgroup: str
    gain: Gain


class Period(NamedTuple):
    load: Interval
    has_cgroups: bool
    used: float
    khz: int | None
    lanes: Mapping[str, LanePeriod]
    waited_in_no_lane: float | None
    tenants: Mapping[Owner, TenantPeriod]
    strays: Mapping[Owner, CpuSet]  # the tenants that may run outside their lane, and where
    celsius: float | None = None
    watts: float | None = None
    cards: Sequence[GpuUsage] = ()
