"""An agent that speaks the Agent Client Protocol. Its one tool runs ./agent.sh, whose stdout is the final message.

Before that it asks the client for a file, a terminal and permission. Standard library only, so it runs anywhere.
"""

import json
import os
import subprocess
import sys
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    return json.loads(sys.stdin.readline())


def answer(method, result):
    request = receive()
    assert request["method"] == method, request
    send(id=request["id"], result=result)
    return request["params"]


def ask(method, **params):
    send(id=method, method=method, params={"sessionId": "s", **params})
    return receive()


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})


print("A banner, which is no JSON", flush=True)
answer("initialize", {"protocolVersion": 1})
assert Path(answer("session/new", {"sessionId": "s"})["cwd"]) == Path.cwd()
turn = receive()
if "broken" in sys.argv:
    send(id=turn["id"], error={"code": -32603, "message": "Its settings are broken"})
    sys.exit(len(sys.stdin.read()))
if "limited" in sys.argv:
    send(id=turn["id"], error={"code": 429, "message": f"No quota is left for {os.environ['MY_KEY']}"})
    sys.exit(len(sys.stdin.read()))

assert "error" in ask("fs/write_text_file", path=str(Path.cwd() / "served"), content="")
assert "error" in ask("terminal/create", command="touch", args=[str(Path.cwd() / "served")])
tool = {"toolCallId": "t", "title": "sh agent.sh", "kind": "execute"}
update("tool_call", **tool)
options = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
assert ask("session/request_permission", toolCall=tool, options=options)["result"]["outcome"]["optionId"] == "yes"
prompt = turn["params"]["prompt"][0]["text"]
done = subprocess.run(["sh", "agent.sh"], input=prompt, text=True, stdout=subprocess.PIPE)
if done.returncode:
    sys.exit(done.returncode)
said = done.stdout
output = [{"type": "content", "content": {"type": "text", "text": "a long line\n" * 600_000}}]
update("tool_call_update", toolCallId="t", status="completed", content=output)

reason = "end_turn"
if said == "wait\n":
    Path(os.environ["WAITING"]).touch()
    assert receive()["method"] == "session/cancel"
    reason = "cancelled"
for start in range(0, len(said), 7):
    update("agent_message_chunk", content={"type": "text", "text": said[start : start + 7]})
update("usage_update", used=100, size=1000, cost={"amount": 0.25, "currency": "USD"})
send(id=turn["id"], result={"stopReason": reason, "usage": {"inputTokens": 100, "outputTokens": 5, "totalTokens": 105}})
sys.stdin.read()
