"""Refuses bodies that FastAPI would take only in part, or would refuse in words that name no fix."""

from typing import get_origin

from fastapi import Request

from prober.service.schemas import Refusal, Submission

_FILE_FIELDS = ("tables", "canaries", "corpus", "benchmarks", "held_out")


async def check_form(request: Request) -> None:
    form = await request.form()
    if not form:
        raise Refusal(422, "An audit is a multipart form. With curl, give each field with -F.")
    for name, field in Submission.model_fields.items():
        values = form.getlist(name)
        # Only the last would count, and a file that was never read would pass for audited.
        if len(values) > 1 and get_origin(field.annotation) is not list:
            raise Refusal(422, f"{name} is given {len(values)} times, and an audit takes one. Give it once.")
        if name in _FILE_FIELDS and any(isinstance(value, str) and value for value in values):
            raise Refusal(422, f"{name} takes a file, not a path or text. With curl, write -F {name}=@FILE.")
    if not any(form.get(name) for name in _FILE_FIELDS):
        raise Refusal(422, "There is nothing to audit. Upload a file as tables, benchmarks, canaries or corpus.")


async def check_json(request: Request) -> None:
    if await request.body() and "json" not in request.headers.get("content-type", "").lower():
        raise Refusal(422, "The body must be JSON. Send it with Content-Type: application/json.")
