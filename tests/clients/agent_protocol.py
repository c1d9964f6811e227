"""All nine operations, by the published client. It prints what it saw."""

import asyncio
import json
import sys

from agent_protocol_client import AgentApi, ApiClient, Configuration, StepRequestBody, TaskRequestBody


async def main(url, key, file):
    async with ApiClient(Configuration(host=url), "Authorization", f"Bearer {key}") as client:
        api = AgentApi(client)
        task = await api.create_agent_task(TaskRequestBody(input="Shout the note.", additional_input={"mode": "test"}))
        uploaded = await api.upload_agent_task_artifacts(task.task_id, file, relative_path="in/")
        steps = [await api.execute_agent_task_step(task.task_id, StepRequestBody())]
        while not steps[-1].is_last:
            steps.append(await api.execute_agent_task_step(task.task_id, StepRequestBody()))
        artifacts = (await api.list_agent_task_artifacts(task.task_id)).artifacts
        seen = {
            "uploaded": uploaded.to_dict(),
            "steps": [each.to_dict() for each in steps],
            "listed": (await api.list_agent_task_steps(task.task_id, current_page=2, page_size=2)).to_dict(),
            "one": (await api.get_agent_task_step(task.task_id, steps[0].step_id)).to_dict(),
            "task": (await api.get_agent_task(task.task_id)).to_dict(),
            "tasks": (await api.list_agent_tasks()).to_dict(),
            "files": {
                each.file_name: bytes(await api.download_agent_task_artifact(task.task_id, each.artifact_id)).decode()
                for each in artifacts
            },
        }
        print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
