"""Reads what a workflow did from its history."""

import json

from temporalio.api.enums.v1 import EventType


async def runs_of(handle, client):
    """The history of each run since the workflow started, oldest first."""
    runs = [await handle.fetch_history()]
    while run_id := started(runs[0]).continued_execution_run_id:
        runs.insert(0, await client.get_workflow_handle(handle.id, run_id=run_id).fetch_history())
    return runs


def started(run):
    return run.events[0].workflow_execution_started_event_attributes


def events_of(runs, kind):
    wanted = EventType.Value(f"EVENT_TYPE_{kind}")
    return [event for run in runs for event in run.events if event.event_type == wanted]


def timer_summaries(runs):
    timers = events_of(runs, "TIMER_STARTED")
    return [json.loads(timer.user_metadata.summary.data) for timer in timers]


def signal_names(runs):
    signals = events_of(runs, "WORKFLOW_EXECUTION_SIGNALED")
    return [signal.workflow_execution_signaled_event_attributes.signal_name for signal in signals]
