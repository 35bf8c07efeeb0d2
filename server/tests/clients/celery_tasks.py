"""A Celery application. CELERY_BROKER_URL and CELERY_RESULT_BACKEND name the server."""

from celery import Celery

app = Celery("celery_tasks")


@app.task
def add(a, b):
    return a + b


@app.task
def total(numbers):
    return sum(numbers)


@app.task(bind=True, max_retries=2, default_retry_delay=0.05)
def flaky(task, failures):
    if task.request.retries < failures:
        raise task.retry(exc=ValueError("not yet"))
    return task.request.retries
