"""A stand-in for the Hugging Face Hub, on a loopback port."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits = {}  # by name and revision: the commit, and its files
        self.gated = set()
        self.downloads = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, name, folder):
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[name, "main"] = self.commits[name, commit] = commit, files
        return commit

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def answer(self, code, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        pattern = r"(?:/api/models)?/([^/]+/[^/?]+)(?:/(\w+)/([^/?]+)/?([^?]*))?"
        found = re.match(pattern, self.path)
        name, kind, revision, file = found.groups() if found else [None] * 4
        if (name, "main") not in self.server.commits:
            return self.answer(404, X_Error_Code="RepoNotFound")
        if (name, revision or "main") not in self.server.commits:
            return self.answer(404, X_Error_Code="RevisionNotFound")
        commit, files = self.server.commits[name, revision or "main"]
        tags = {each: hashlib.sha1(content).hexdigest() for each, content in files.items()}
        if kind == "tree":
            entries = [
                {"path": each, "size": len(files[each]), "oid": tags[each]} for each in files
            ]
            return self.answer(200, [{"type": "file", **entry} for entry in entries])
        if kind != "resolve":
            siblings = [{"rfilename": each} for each in files]
            return self.answer(200, {"id": name, "sha": commit, "siblings": siblings})
        if name in self.server.gated:
            return self.answer(403, X_Error_Code="GatedRepo")
        self.server.downloads.append(file)
        return self.answer(200, files[file], X_Repo_Commit=commit, ETag=tags[file])

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *words):
        pass
