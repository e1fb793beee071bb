"""Defines a job for each task of the project. The setting `django` adds this module to `jobs`."""

from django.conf import settings

from jobledger.jobs.decorator import MARK, MARKED, MARKED_IN


def _define_jobs() -> None:
    # Imported here, since a project without tasks may have no tasks framework.
    from jobledger.integrations.django import backend, discovery, execution, framework

    for it in framework.task_backends.all():
        if isinstance(it, backend.JobledgerBackend):
            for name, (task, queue) in it.jobs.items():
                sent = task.using(backend=it.alias, queue_name=queue)
                function = execution.as_function(sent, type(it))
                own = discovery.job_name(task, task.queue_name)
                setattr(function, MARK, {"name": name, "queue": queue, "variant_of": own})
                setattr(function, MARKED_IN, task.func.__module__)
                globals().setdefault(f"job {name}", function)


# Says that this is a jobs module even if the project has no task.
globals()[MARKED] = []
if getattr(settings, "TASKS", None):
    _define_jobs()
