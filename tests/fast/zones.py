"""Time zones as rules, so that the tests need no zone files."""

import os
import time
from contextlib import contextmanager

UTC = "UTC0"
BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"
LORD_HOWE = "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0"  # its clocks move by half an hour
SANTIAGO = "<-04>4<-03>,M9.1.6/24,M4.1.6/24"  # its clocks move at midnight


@contextmanager
def zone(rule):
    before = os.environ.get("TZ")
    os.environ["TZ"] = rule
    time.tzset()
    try:
        yield
    finally:
        if before is None:
            del os.environ["TZ"]
        else:
            os.environ["TZ"] = before
        time.tzset()
