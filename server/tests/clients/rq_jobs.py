"""Functions for RQ's worker to run."""

from rq import get_current_job


def square(number):
    return number * number


def total():
    return sum(job.return_value() for job in get_current_job().fetch_dependencies())


def flaky(failures):
    job = get_current_job()
    attempt = job.connection.incr(f"attempts:{job.id}")
    if attempt <= failures:
        raise ValueError("not yet")
    return attempt
