"""A stand-in for W&B's server on loopback, for the real client to talk to."""

import gzip
import json
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module

import pytest

HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"


@dataclass
class StoredRun:
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    config: str = "{}"
    files: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def epochs(self):
        return [row["epoch"] for row in self.history if "train_loss" in row]


class WandbServer(ThreadingHTTPServer):
    """It appends every row that it is sent, so that a row sent twice shows twice."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(StoredRun)
        self.deleted = set()
        self.received = []
        self.is_down = False

    def graphql(self, query, variables):
        name = variables.get("name")
        project = {"id": "p", "name": "spreadlab", "entity": {"id": "e", "name": "team"}}
        if "RunResumeStatus" in query:
            return {"model": project | {"bucket": self.bucket(name) if name in self.runs else None}}
        if "UpsertBucket" in query:
            name = name or variables["id"]
            self.runs[name].config = variables.get("config") or self.runs[name].config
            return {"upsertBucket": {"bucket": self.bucket(name) | {"project": project}}}
        if "CreateRunFiles" in query:
            run = variables["run"]
            files = [{"name": n, "uploadUrl": f"{self.url}/{run}/{n}"} for n in variables["files"]]
            return {"createRunFiles": {"runID": run, "uploadHeaders": [], "files": files}}
        if "Viewer" in query:
            return {"viewer": {"id": "v", "entity": "team", "username": "user", "flags": "{}"}}
        return {}

    def bucket(self, name):
        run = self.runs[name]
        return {
            "id": name,
            "name": name,
            "config": run.config,
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.history),
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "logLineCount": 0,
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "wandbConfig": '{"t": {}}',
        }

    def stream(self, name, request):
        run, files = self.runs[name], request.get("files", {})
        run.history += map(json.loads, files.get(HISTORY, {}).get("content", []))
        for summary in files.get(SUMMARY, {}).get("content", []):
            run.summary = json.loads(summary)
        if request.get("complete"):
            run.exit_code = request["exitcode"]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.body()
        if server.is_down:
            return self.answer(503)
        if self.path.endswith("/file_stream"):
            server.stream(self.path.split("/")[-2], json.loads(body))
            return self.answer(200)
        if self.path != "/graphql":
            return self.answer(404)
        request = json.loads(body)
        query, variables = request["query"], request.get("variables") or {}
        if "UpsertBucket" in query and (name := variables.get("name")) in server.deleted:
            message = f"run {name} was previously created and deleted; try a new run name"
            return self.answer(409, errors=[{"message": message}])
        return self.answer(200, data=server.graphql(query, variables))

    def do_PUT(self):
        _, run, name = self.path.split("/", 2)
        self.server.runs[run].files[name] = self.body()
        self.answer(200)

    def body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.received += [f"{self.path}\n{self.headers}".encode(), body]
        return body

    def answer(self, status, **content):
        text = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


@pytest.fixture
def wandb_server(isolated, monkeypatch):
    with WandbServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", 8 * "5ec4e")
        wandb = import_module("wandb")  # late, because the GPU tests here do not need it
        wandb.teardown()  # it reads the environment once
        yield server
        wandb.teardown()
        server.shutdown()
