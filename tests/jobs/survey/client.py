"""Takes a server through its steps with the official SDK, as a client whose user agrees."""

import json
import re
import subprocess
import tempfile
from typing import NamedTuple

import anyio
from mcp import ClientSession, MCPError, StdioServerParameters, stdio_client, types

from tests.jobs.survey import user
from tests.jobs.survey.isolation import ENVIRONMENT, PROJECT
from tests.jobs.survey.servers import filled

_TIMEOUT = 120


class Answer(NamedTuple):
    text: str
    is_error: bool


class Client:
    """Records what happens in `attempt`. `unit` is None for a server that runs directly."""

    def __init__(self, attempt, values, unit=None, tool_prefix=""):
        self._attempt = attempt
        self._values = dict(values)
        self._unit = unit
        self._tool_prefix = tool_prefix
        self._was_warned = False

    def run(self, entry, steps, variables):
        server = StdioServerParameters(
            command=entry["command"],
            args=entry.get("args", []),
            env=ENVIRONMENT | variables | entry.get("env", {}),
            cwd=PROJECT,
        )
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            try:
                anyio.run(self._converse, server, steps, stderr)
            except* (MCPError, OSError, RuntimeError, ValueError) as errors:
                self._attempt.failures.append(f"the session failed: {_first_cause(errors)}")
            stderr.seek(0)
            self._attempt.evidence["stderr"] = stderr.read()

    async def _converse(self, server, steps, stderr):
        async with (
            stdio_client(server, stderr) as streams,
            ClientSession(
                *streams,
                read_timeout_seconds=_TIMEOUT,
                list_roots_callback=self._roots,
                elicitation_callback=self._elicit,
            ) as session,
        ):
            await session.initialize()
            listed = [tool.name for tool in (await session.list_tools()).tools]
            self._attempt.evidence["tools listed"] = " ".join(listed) or "none"
            for step in steps:
                if step.check:
                    await anyio.to_thread.run_sync(self._check, filled(step.check, self._values))
                else:
                    await self._take_step(session, self._tool_prefix + step.tool, step)

    async def _take_step(self, session, tool, step):
        arguments = filled(step.arguments, self._values)
        answer = await self._call(session, tool, arguments)
        if self._unit and user.waits_for_review(answer.text):
            approval = await anyio.to_thread.run_sync(user.run_mcpd, "approve", self._unit)
            self._attempt.approvals += 1
            self._attempt.transcript.append(f"$ mcpd approve {self._unit}\n{approval.screen}")
            answer = await self._call(session, tool, arguments)

        self._was_warned |= answer.is_error or user.mcpd_spoke(answer.text)
        expected = filled(step.expect, self._values)
        found = re.search(expected, answer.text, re.DOTALL)
        if answer.is_error:
            self._fail(f"{step.tool} failed: {answer.text}")
        elif found is None:
            self._fail(f"{step.tool} did not say /{expected}/, but: {answer.text}")
        else:
            self._values |= found.groupdict()

    async def _call(self, session, tool, arguments):
        self._attempt.transcript.append(f"> {tool} {json.dumps(arguments)}")
        try:
            result = await session.call_tool(tool, arguments)
        except MCPError as error:
            answer = Answer(str(error), is_error=True)
        else:
            blocks = (getattr(each, "text", f"<{each.type}>") for each in result.content)
            answer = Answer("\n".join(blocks), bool(result.is_error))
        self._attempt.transcript.append(f"< {'(error) ' * answer.is_error}{answer.text}")
        return answer

    def _check(self, script):
        done = subprocess.run(
            ["bash", "-c", script], env=ENVIRONMENT, capture_output=True, text=True, check=False
        )
        self._attempt.transcript.append(f"$ {script}\n{done.stdout}{done.stderr}")
        if done.returncode:
            self._fail(f"the check `{script}` failed: {done.stderr}")
        # A warning about the calls before this check does not excuse those after it.
        self._was_warned = False

    def _fail(self, cause):
        self._attempt.failures.append(cause)
        self._attempt.is_silent |= not self._was_warned

    async def _roots(self, context):
        return types.ListRootsResult(roots=[types.Root(uri=PROJECT.as_uri(), name=PROJECT.name)])

    async def _elicit(self, context, question):
        content = user.form_answer(getattr(question, "requested_schema", {}))
        self._attempt.elicitations += 1
        self._attempt.transcript.append(f"? {question.message}\n{content or 'declined'}")
        return types.ElicitResult(action="accept" if content else "decline", content=content)


def _first_cause(error):
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error
