"""Models whose posterior is known, for rehearsing and comparing inference."""

from skcalib.tasks._registry import get_task, list_tasks
from skcalib.tasks._task import Task

__all__ = ["Task", "get_task", "list_tasks"]
