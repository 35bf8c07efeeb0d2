"""Job queues, with their own workers and their default key names."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import redis
import rq
import rq.command
import rq_jobs
from celery import chord, group
from celery_tasks import add, app, flaky, total
from conftest import PATIENCE, eventually

HERE = Path(__file__).parent


@pytest.fixture
def start_worker(port):
    """Gives a function that starts a program. It ends, with its children, before the server."""
    workers = []

    def start(*command):
        workers.append(subprocess.Popen(command, cwd=HERE, start_new_session=True))
        return workers[-1]

    yield start
    for worker in workers:
        if worker.poll() is None:
            os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()


@pytest.mark.parametrize(
    "scenario", ["each_job_runs_once", "priorities", "delays", "retries", "flows"]
)
def test_bullmq(scenario, port, run_node):
    run_node("bullmq_jobs.cjs", port, scenario)


def test_celery(url, start_worker, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", url)
    monkeypatch.setenv("CELERY_RESULT_BACKEND", url)
    options = "--app celery_tasks worker --concurrency 2 --queues celery,urgent --without-mingle"
    start_worker(sys.executable, "-m", "celery", *options.split())
    with app:
        assert add.delay(2, 3).get(PATIENCE) == 5
        assert add.apply_async((1, 1), queue="urgent", priority=6).get(PATIENCE) == 2
        assert add.apply_async((1, 2), countdown=0.2).get(PATIENCE) == 3
        assert (add.s(1, 1) | add.s(10) | add.s(100)).delay().get(PATIENCE) == 112
        doubles = [add.s(n, n) for n in range(50)]
        assert group(doubles).delay().get(PATIENCE) == list(range(0, 100, 2))
        assert chord(doubles)(total.s()).get(PATIENCE) == 2450
        assert flaky.delay(2).get(PATIENCE) == 2
        with pytest.raises(ValueError, match="not yet"):
            flaky.delay(3).get(PATIENCE)
        assert len(app.control.ping(timeout=PATIENCE, limit=1)) == 1


# RQ takes jobs from one queue with BLMOVE, and from several with BLPOP.
@pytest.mark.parametrize("queues", [["default"], ["urgent", "default"]], ids="+".join)
def test_rq(queues, url, start_worker):
    connection = redis.from_url(url)
    queue = rq.Queue(connection=connection)
    squares = [queue.enqueue(rq_jobs.square, n) for n in range(5)]
    total = queue.enqueue(rq_jobs.total, depends_on=squares)
    assert total.get_status() == "deferred"
    command = [Path(sys.executable).with_name("rq"), "worker", "--url", url]
    worker = start_worker(*command, "--with-scheduler", *queues)
    assert total.latest_result(timeout=PATIENCE).return_value == 30

    eventually(lambda: connection.info("clients")["blocked_clients"] == 1)
    flaky = queue.enqueue(rq_jobs.flaky, 2, retry=rq.Retry(max=2, interval=[0, 1]))
    broken = queue.enqueue(rq_jobs.flaky, 1)
    eventually(lambda: flaky.is_finished and broken.is_failed)
    assert flaky.return_value() == 3
    assert "not yet" in broken.latest_result().exc_string
    assert queue.failed_job_registry.get_job_ids() == [broken.id]
    queue.failed_job_registry.requeue(broken)
    eventually(lambda: broken.is_finished)
    assert queue.finished_job_registry.count == 8

    rq.command.send_shutdown_command(connection, rq.Worker.all(connection)[0].name)
    assert worker.wait(PATIENCE) == 0
    assert rq.Worker.count(connection) == 0


def test_sidekiq(url, start_worker, monkeypatch):
    if not shutil.which("sidekiq"):
        pytest.fail("Sidekiq is missing. Install it: sudo apt-get install ruby-sidekiq")
    monkeypatch.setenv("REDIS_URL", url)
    program = HERE / "sidekiq_jobs.rb"

    def run(action):
        return subprocess.check_output(["ruby", program, action], timeout=PATIENCE)

    store = redis.from_url(url, decode_responses=True)
    worker = start_worker("sidekiq", "-r", program, "-q", "urgent", "-q", "default")
    eventually(lambda: store.info("clients")["blocked_clients"] and store.scard("processes"))
    run("enqueue")
    eventually(lambda: store.zcard("retry") == 1)
    run("retry")
    notes = [*(f"job {n}" for n in range(100)), "urgent", "scheduled", "retried"]
    eventually(lambda: store.llen("notes") >= len(notes))
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    assert sorted(store.lrange("notes", 0, -1)) == sorted(notes)
    assert json.loads(run("report")) == {
        "processed": len(notes) + 2,
        "failed": 2,
        "enqueued": 0,
        "scheduled_size": 1,
        "retry_size": 0,
        "dead_size": 1,
    }
